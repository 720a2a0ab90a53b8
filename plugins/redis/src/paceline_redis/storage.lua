-- Answers a batch of calls, each atomic and each failing alone. The core's Ledger is its twin.
--
-- A caller has one hash, its record, with a field for each policy. A field holds the algorithm's
-- state, after "@<time> " if nothing is admitted until then. An algorithm that keeps a log also
-- has the key "<record>:<field>".
--
-- ARGV  for each call: its operation, its patience and its number of charges; then for each
--       charge: its policy as JSON, and its cost (to settle: its terms as JSON)
-- KEYS  for each charge: its record, then its log if it has one; for a clear: the record
-- Reply for each call, an error's text or a list: the time, the delay (-1 for a refusal), and
--       each charge's wait, remaining and reset
--
-- prelude.lua and load_algorithm come ahead of this file.

local call, format = redis.call, string.format

local EXPIRY_MARGIN = 50 -- ms; Redis may count an expiry from a moment before TIME
local PRUNE_EVERY = 32 -- fields
local AT_SIGN = 64

local clock = call('TIME')
local now = clock[1] * 1000000 + clock[2]

local function read(charge)
  local state = redis.pcall('HGET', charge.record, charge.policy.field)
  if type(state) == 'table' then
    if not string.find(state.err, 'WRONGTYPE') then error(state.err, 0) end
    call('UNLINK', charge.record)
    state = false
  elseif state and string.byte(state) == AT_SIGN then
    local not_before
    not_before, state = string.match(state, '^@(%d+) (.*)')
    charge.not_before = not_before and not_before + 0 < NEVER and not_before + 0 or 0
  end
  charge.state = state ~= '' and state
end

local function write(charge, state)
  local record = charge.record
  if charge.not_before > now then state = format('@%d %s', charge.not_before, state or '') end
  if not state then return call('HDEL', record, charge.policy.field) end
  if call('HSET', record, charge.policy.field, state) == 0 then return end
  -- A busy record never expires, so the fields of rules that it no longer meets are dropped here.
  -- Every state starts with the time at which it lapses.
  if call('HLEN', record) % PRUNE_EVERY > 0 then return end
  local fields = call('HGETALL', record)
  for i = 1, #fields, 2 do
    local first, second = string.match(fields[i + 1], '^@(%d+) (%d*)')
    first = first or string.match(fields[i + 1], '^%d+')
    if math.max(tonumber(first or 0), tonumber(second or 0) or 0) <= now then
      call('HDEL', record, fields[i])
    end
  end
end

-- Make a key last `life` microseconds at least. If it was not written, only restore a lost expiry.
local function keep(key, life, written)
  local left, needed = call('PTTL', key), life / 1000 + EXPIRY_MARGIN
  if left == -1 or (written and left < needed) then
    call('PEXPIRE', key, format('%d', needed + EXPIRY_MARGIN))
  end
end

local function step(charge, at, cost)
  local policy, delay = charge.policy, charge.not_before - at
  if delay <= 0 then
    return policy.step(policy.arguments, charge.state, at, cost, charge.log)
  end
  local wait = policy.step(policy.arguments, charge.state, at + delay, cost, charge.log)
  local _, _, reset = policy.step(policy.arguments, charge.state, at + delay, 0, charge.log)
  return cost > 0 and math.min(wait + delay, NEVER) or 0, 0, reset + delay
end

local function decide(charges, spend, patience, delay)
  local at, longest = now + delay, 0
  local answer = { at, delay, 0, 0, 0 }
  for i = 1, #charges do
    local charge = charges[i]
    local wait, remaining, reset, next_state, write_log = step(charge, at, charge.cost)
    answer[3 * i], answer[3 * i + 1], answer[3 * i + 2] = wait, remaining, reset
    charge.next_state, charge.write_log = next_state, write_log
    if wait > longest and not charge.policy.shadow then longest = wait end
  end
  if longest > 0 then
    if longest <= patience then return decide(charges, spend, 0, longest) end
    answer[2] = -1
  end

  local life, written = 0, false
  for i = 1, #charges do
    local charge, wait, reset = charges[i], answer[3 * i], answer[3 * i + 2]
    local lockout, changed = charge.policy.lockout, charge.changed
    if wait > 0 then
      if lockout and wait < NEVER and charge.not_before <= at then
        wait = math.max(wait, lockout)
        reset = math.max(reset, wait)
        answer[3 * i], answer[3 * i + 1], answer[3 * i + 2] = wait, 0, reset
        charge.not_before, changed = at + wait, true
      end
    elseif longest > 0 then
      wait, answer[3 * i + 1], reset = step(charge, at, 0)
      answer[3 * i + 2], charge.next_state, charge.write_log = reset, false, false
    elseif delay > 0 and charge.next_state then
      charge.not_before = at
    end

    if spend then
      changed = changed or charge.next_state
      -- The state goes first: a full Redis refuses a script's write only if none came before.
      if changed then write(charge, charge.next_state or charge.state) end
      if charge.write_log then charge.write_log() end
      if charge.log then keep(charge.log, delay + reset, changed) end
      if reset > life then life = reset end
      written = written or changed
      if i == #charges or charges[i + 1].record ~= charge.record then
        keep(charge.record, delay + life, written)
        life, written = 0, false
      end
    end
  end
  return answer
end

local function run(operation, charges, patience)
  if operation == 'clear' then
    for _, field in ipairs(redis.pcall('HKEYS', charges.record)) do
      call('UNLINK', charges.record .. ':' .. field) -- not in KEYS, but in the record's hash slot
    end
    call('UNLINK', charges.record)
    return { now, 0 }
  end
  for i = 1, #charges do
    local charge = charges[i]
    read(charge)
    if operation == 'settle' then
      local policy = charge.policy
      local cost, charged, at, whole_at, provisional, conditional = unpack(cjson.decode(charge.cost))
      local state = policy.settle(policy.arguments, charge.state,
        provisional == 1 and now or math.max(now, charge.not_before),
        cost, charge.log, { cost = charged, at = at, whole_at = whole_at }) or false
      if conditional == 1 and select(2, policy.step(policy.arguments, state, now, 0, charge.log)) > 0 then
        charge.not_before = 0
      end
      charge.state, charge.changed, charge.cost = state, true, 0
    end
    charge.cost = charge.cost + 0
  end
  return decide(charges, operation ~= 'look', patience + 0, 0)
end

local policies, loaded, its_step, its_settle = {}, nil, nil, nil
local reply, key, argument = {}, 1, 1
while ARGV[argument] do
  local operation, patience, count = ARGV[argument], ARGV[argument + 1], ARGV[argument + 2] + 0
  local charges = {}
  argument = argument + 3
  if operation == 'clear' then charges.record, key = KEYS[key], key + 1 end
  for i = 1, count do
    local policy = policies[ARGV[argument]]
    if not policy then
      local given = cjson.decode(ARGV[argument])
      local name = given[2]
      if name ~= loaded then loaded, its_step, its_settle = name, load_algorithm(name) end
      policy = {
        field = given[1], arguments = given[3], keeps_log = given[4], shadow = given[5],
        lockout = given[6], step = its_step, settle = its_settle,
      }
      policies[ARGV[argument]] = policy
    end
    local log = policy.keeps_log and KEYS[key + 1]
    charges[i] = {
      policy = policy, cost = ARGV[argument + 1], record = KEYS[key], log = log,
      not_before = 0, state = false, next_state = false, write_log = false,
    }
    key, argument = key + (log and 2 or 1), argument + 2
  end
  local ok, answer = pcall(run, operation, charges, patience)
  reply[#reply + 1] = ok and answer or tostring(type(answer) == 'table' and answer.err or answer)
end
return reply

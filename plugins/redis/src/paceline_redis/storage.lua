-- Answers a batch of calls, each atomic and each failing alone.
--
-- A caller has one hash, its record, with a field for each policy that holds the algorithm's
-- state. An algorithm that keeps a log also has the key "<record>:<field>".
--
-- ARGV  for each call: its operation, a time (for a refund) and its number of charges; then for
--       each charge: its policy as JSON, and its cost
-- KEYS  for each charge: its record, then its log if it has one; for a clear: the record
-- Reply the time, then for each call: 1 or 0 and its standings, or -1 and an error's text
--
-- NEVER and ALGORITHMS are defined ahead of this file.

local call, format = redis.call, string.format

local EXPIRY_MARGIN = 50 -- ms; Redis may count an expiry from a moment before TIME
local PRUNE_EVERY = 32 -- fields

local clock = call('TIME')
local now = clock[1] * 1000000 + clock[2]

local policies, loaded = {}, {}

local function load_policy(json)
  local policy = cjson.decode(json)
  local name = policy[2]
  loaded[name] = loaded[name] or { ALGORITHMS[name]() }
  policies[json] = {
    field = policy[1], keeps_log = policy[3], arguments = policy[4],
    step = loaded[name][1], refund = loaded[name][2],
  }
  return policies[json]
end

local function read(record, field)
  local state = redis.pcall('HGET', record, field)
  if type(state) ~= 'table' then return state end
  if not string.find(state.err, 'WRONGTYPE') then error(state.err, 0) end
  call('UNLINK', record)
  return false
end

-- A busy record never expires, so the fields of rules that it no longer meets are dropped here.
-- Every state starts with the time at which it lapses.
local function prune(record)
  if call('HLEN', record) % PRUNE_EVERY > 0 then return end
  local fields = call('HGETALL', record)
  for i = 1, #fields, 2 do
    if (tonumber(string.match(fields[i + 1], '^%d+')) or 0) <= now then
      call('HDEL', record, fields[i])
    end
  end
end

-- Make a key last `life` microseconds at least. If it was not written, only restore a lost expiry.
local function keep(key, life, written)
  local left, needed = call('PTTL', key), math.ceil(life / 1000)
  if left == -1 or (written and left < needed + EXPIRY_MARGIN) then
    call('PEXPIRE', key, format('%d', needed + 2 * EXPIRY_MARGIN))
  end
end

local function store(charges, standings)
  local life, written = 0, false
  for i, charge in ipairs(charges) do
    local record, reset = charge.record, standings[i][3]
    if charge.next_state then
      if charge.write_log then charge.write_log() end
      if call('HSET', record, charge.policy.field, charge.next_state) == 1 then prune(record) end
      written = true
    end
    if charge.log then keep(charge.log, reset, charge.next_state) end
    if reset > life then life = reset end
    if not charges[i + 1] or charges[i + 1].record ~= record then
      keep(record, life, written)
      life, written = 0, false
    end
  end
end

local function step(charge, cost)
  local policy, wait, remaining, reset = charge.policy
  wait, remaining, reset, charge.next_state, charge.write_log =
    policy.step(policy.arguments, charge.state, now, cost, charge.log)
  return { wait, remaining, reset }
end

local operations = {}

function operations.look(charges)
  local allowed, standings = 1, {}
  for i, charge in ipairs(charges) do
    charge.state = read(charge.record, charge.policy.field)
    standings[i] = step(charge, charge.cost)
    if standings[i][1] > 0 then allowed = 0 end
  end
  if allowed == 0 then
    for i, charge in ipairs(charges) do
      if standings[i][1] == 0 then standings[i] = step(charge, 0) end
    end
  end
  return allowed, standings
end

function operations.spend(charges)
  local allowed, standings = operations.look(charges)
  store(charges, standings)
  return allowed, standings
end

function operations.refund(charges, charged_at)
  for _, charge in ipairs(charges) do
    local policy, record = charge.policy, charge.record
    local state = read(record, policy.field)
    if state then
      state = policy.refund(policy.arguments, state, charge.cost, charged_at + 0, charge.log)
      if state then call('HSET', record, policy.field, state) else call('HDEL', record, policy.field) end
    end
    charge.cost = 0
  end
  return operations.spend(charges)
end

function operations.clear(record)
  local fields = redis.pcall('HKEYS', record)
  for _, field in ipairs(fields) do
    call('UNLINK', record .. ':' .. field) -- not in KEYS, but in the record's hash slot
  end
  call('UNLINK', record)
  return 1, {}
end

local reply, key, argument = { now }, 1, 1
while ARGV[argument] do
  local operation, time, count = ARGV[argument], ARGV[argument + 1], ARGV[argument + 2] + 0
  local subject = {}
  argument = argument + 3
  if operation == 'clear' then subject, key = KEYS[key], key + 1 end
  for i = 1, count do
    local policy = policies[ARGV[argument]] or load_policy(ARGV[argument])
    local log = policy.keeps_log and KEYS[key + 1]
    subject[i] = {
      policy = policy, cost = ARGV[argument + 1] + 0, record = KEYS[key], log = log,
      state = false, next_state = false, write_log = false,
    }
    key, argument = key + (log and 2 or 1), argument + 2
  end
  local ok, outcome, standings = pcall(operations[operation], subject, time)
  reply[#reply + 1] = ok and outcome or -1
  reply[#reply + 1] = ok and standings or tostring(type(outcome) == 'table' and outcome.err or outcome)
end
return reply

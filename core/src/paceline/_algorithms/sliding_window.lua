-- The twin of sliding_window.py. The log is a sorted set: an entry's score is its time, and its
-- member the running total before it.
-- State: "empty_at total". Without it, the log is void.

local MOST_TRIMMED = 256 -- entries removed by one call, so that none holds Redis for long

local function text(number)
  return string.format('%d', number)
end

local function encode(empty_at, total)
  return string.format('%d %d', empty_at, total)
end

-- Damaged state reads as none.
local function decode(state)
  local empty_at, total = string.match(state or '', '^(%d+) (%d+)$')
  if empty_at and empty_at + 0 < NEVER and total + 0 < NEVER then
    return empty_at + 0, total + 0
  end
end

-- The member and time of the first entry in a reply, unless it is missing or damaged.
local function entry(reply, total)
  local before = tonumber(reply[1])
  if before and before >= 0 and before < total then
    return before, tonumber(reply[2])
  end
end

-- The time of the last entry that must leave for the running total `goal` to have left.
local function last_to_leave(log, before, time, goal, total)
  if goal == before + 1 then return time end
  -- An entry holds at least one unit, which bounds how far along the answer lies.
  local low = redis.call('ZCOUNT', log, '-inf', '(' .. text(time))
  local high = low + goal - before - 1
  while low < high do
    local middle = math.ceil((low + high) / 2)
    local rank = text(middle)
    local its_before, its_time = entry(redis.call('ZRANGE', log, rank, rank, 'WITHSCORES'), total)
    if its_before and its_before < goal then
      low, time = middle, its_time
    else
      high = middle - 1
    end
  end
  return time
end

-- A step on a log that holds `used` units, all spent now.
local function step_afresh(capacity, window, now, cost, log, used)
  local wait = 0
  if cost > capacity then
    wait = NEVER
  elseif cost > 0 and used + cost > capacity then
    wait = window
  else
    used = used + cost
  end
  if used == 0 then return wait, capacity, 0 end
  return wait, math.max(0, capacity - used), window, encode(now + window, used), function()
    redis.call('UNLINK', log)
    redis.call('ZADD', log, text(now), '0')
  end
end

local function step(arguments, state, now, cost, log)
  local capacity, window = arguments[1], arguments[2]
  local empty_at, total = decode(state)
  if not empty_at or empty_at <= now then
    return step_afresh(capacity, window, now, cost, log, 0)
  end

  local newest = empty_at - window
  local stamp = math.max(now, newest)
  local cutoff = text(stamp - window)
  local before, oldest = entry(
    redis.pcall('ZRANGEBYSCORE', log, '(' .. cutoff, '+inf', 'WITHSCORES', 'LIMIT', '0', '1'),
    total)
  if not before or stamp - now > window then
    return step_afresh(capacity, window, now, cost, log, before and total - before or 0)
  end

  local remaining = capacity - total + before
  if cost > 0 and cost <= remaining then
    return 0, remaining - cost, stamp + window - now, encode(stamp + window, total + cost), function()
      if stamp > newest then redis.call('ZADD', log, text(stamp), text(total)) end
      local gone = before > 0 and redis.call('ZCOUNT', log, '-inf', cutoff) or 0
      if gone > 0 then
        redis.call('ZREMRANGEBYRANK', log, '0', text(math.min(gone, MOST_TRIMMED) - 1))
      end
    end
  end

  local wait = 0
  if cost > capacity then
    wait = NEVER
  elseif cost > 0 then
    local time = last_to_leave(log, before, oldest, total + cost - capacity, total)
    wait = math.max(1, math.min(time, newest) + window - now)
  end
  return wait, math.max(0, remaining), empty_at - now
end

local function refund(arguments, state, cost, charged_at, log)
  local _, total = decode(state)
  if not total then return end
  local entries = redis.pcall('ZRANGEBYSCORE', log, text(charged_at), '+inf', 'WITHSCORES')
  local before, time = entry(entries, total)
  if time ~= charged_at then return state end

  local held = (entries[3] or total) - before
  cost = math.min(cost, held)
  if cost == held then redis.call('ZREM', log, entries[1]) end
  for i = 3, #entries, 2 do
    redis.call('ZREM', log, entries[i])
    redis.call('ZADD', log, entries[i + 1], text(entries[i] - cost))
  end
  local newest = redis.call('ZRANGE', log, '-1', '-1', 'WITHSCORES')[2]
  return newest and encode(newest + arguments[2], total - cost)
end

return step, refund

-- The twin of _concurrency.py. The log is a sorted set of leases: the score is when one lapses,
-- and the member "<when it was first to lapse> <cost>".
-- State: last and held. Without it, the log is void.

local RETRY_AFTER = 1e6

local function text(number)
  return string.format('%d', number)
end

-- Also returns a function that brings the log up to date. Damaged state reads as none.
local function without_lapsed(state, now, log)
  local last, held = 0, 0
  if state and #state == 14 then last, held = struct.unpack('>I7I7', state) end
  local lapsed = last > now and last < NEVER and redis.pcall('ZRANGEBYSCORE', log, '-inf', text(now))
  if not lapsed or lapsed.err then
    return 0, 0, function() redis.call('UNLINK', log) end
  end
  for _, lease in ipairs(lapsed) do
    held = held - tonumber(string.match(lease, ' (%d+)$') or 0)
  end
  -- A total that has lost touch with the log would otherwise be kept alive for ever.
  if held > 0 and redis.call('EXISTS', log) == 0 then held = 0 end
  return last, math.max(0, held), function()
    if lapsed[1] then redis.call('ZREMRANGEBYSCORE', log, '-inf', text(now)) end
  end
end

local function step(arguments, state, now, cost, log)
  local capacity, window = arguments[1], arguments[2]
  local last, held, tidy = without_lapsed(state, now, log)
  if cost > 0 and cost <= capacity - held then
    last = math.max(now + window, last + 1)
    return 0, capacity - held - cost, last - now, struct.pack('>I7I7', last, held + cost), function()
      tidy()
      redis.call('ZADD', log, text(last), string.format('%d %d', last, cost))
    end
  end
  local wait = cost > capacity and NEVER or cost > 0 and math.min(RETRY_AFTER, window) or 0
  return wait, math.max(0, capacity - held), held > 0 and last - now or 0
end

local function settle(arguments, state, now, cost, log, receipt)
  local last, held, tidy = without_lapsed(state, now, log)
  local lease = string.format('%d %d', receipt.whole_at, receipt.cost)
  tidy()
  if cost == 0 then
    held = held - receipt.cost * redis.call('ZREM', log, lease)
  elseif redis.call('ZSCORE', log, lease) then
    redis.call('ZADD', log, text(now + arguments[2]), lease)
    last = math.max(last, now + arguments[2])
  end
  return held > 0 and struct.pack('>I7I7', last, held)
end

return step, settle

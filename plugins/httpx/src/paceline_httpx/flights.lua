-- The twin of _flights.py, and the start of a state: "lapses_at began current previous <rest>".

local function flights_at(flights, now, span)
  if now < flights.began + span then return flights end
  if now < flights.began + 2 * span then
    return { began = flights.began + span, current = 0, previous = flights.current }
  end
  return { began = now, current = 0, previous = 0 }
end

local function total(flights)
  return flights.current + flights.previous
end

local function subtract(flights, cost, sent_at, span)
  if sent_at >= flights.began then
    flights.current = math.max(0, flights.current - cost)
  elseif sent_at >= flights.began - span then
    flights.previous = math.max(0, flights.previous - cost)
  end
end

local function encode(lapses_at, flights, rest)
  return string.format('%d %d %d %d ', lapses_at, flights.began, flights.current, flights.previous)
    .. (rest or '')
end

-- Damaged state reads as none.
local function decode(state, now)
  local lapses_at, began, current, previous, rest =
    string.match(state or '', '^(%d+) (%d+) (%d+) (%d+) (.*)$')
  lapses_at = tonumber(lapses_at or 0)
  if lapses_at <= now or lapses_at >= NEVER then
    return now, { began = now, current = 0, previous = 0 }, false
  end
  local flights = { began = began + 0, current = current + 0, previous = previous + 0 }
  return lapses_at, flights, rest ~= '' and rest
end

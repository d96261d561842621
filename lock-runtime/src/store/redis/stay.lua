-- Keeps waiters' places in the queues of many locks, each of which has one holder. Whatever else
-- it finds it leaves for the settle script. An entry that has run out but is still there is kept
-- too: nobody has acted on its end, and Redis may have been slow for everyone.
--
-- KEYS  the locks, the token counter, the fronts of the locks' queues, and their backs.
-- ARGV  the waiter of each lock, as "<client>.<ticket>".
-- Returns the floor of the tokens and the time; then for each lock where its waiter was found, the
-- lock's PTTL, and its value.
local NOWHERE, IN_FRONT, IN_BACK = 0, 1, 2
local find, sub, KEYS, ARGV, count = string.find, string.sub, KEYS, ARGV, #ARGV
local ends = format('%.0f', now + QUEUE_LIFE)
local minus_ends = '-' .. ends

-- It comes first, since a script whose first write is PEXPIRE goes on when memory is full.
local function stay_in_back(back_key, front_key, owner)
  return call('PEXPIRE', back_key, QUEUE_LIFE) == 1
    and call('ZADD', back_key, 'XX', 'CH', minus_ends, '@' .. owner) == 1
    and call('PEXPIRE', front_key, QUEUE_LIFE) == 1
end

local function stay_in_front(front_key, owner)
  local front = call('MGET', front_key)[1] or ''
  local at, start, line_end = find(front, owner .. ' ', 1, true), 1, 0
  if not at then return false end
  while line_end and line_end < at do
    start, line_end = line_end + 1, find(front, '\n', line_end + 1, true)
  end
  local from, to, owner_at = match(front, '^%d+() %d+() %S+ %d+ %d+ ()', start)
  return owner_at == at and call('SET', front_key, sub(front, 1, from) .. ends .. sub(front, to), 'PX', QUEUE_LIFE)
end

-- The counter stands in for a lock that MGET is not to read.
local names, lefts, foreign_starts = { unpack(KEYS, 1, count + 1) }, {}, {}
for n = 1, count do
  lefts[n] = call('PTTL', KEYS[n])
  foreign_starts[n] = start_of_foreign(KEYS[n], lefts[n], FOREIGN_BYTES)
  if foreign_starts[n] then names[n] = KEYS[count + 1] end
end

local stored = call('MGET', unpack(names))
local reply = { max(tonumber(stored[count + 1]) or 0, now_us - 1), now }
for n = 1, count do
  local value, front_key, place = foreign_starts[n] or stored[n], KEYS[count + 1 + n], NOWHERE
  local mode = value and match(value, '^bl1 %d+ %d+ (%S+) %S+ ')
  if mode == 'x' or value and not mode then
    place = stay_in_back(KEYS[2 * count + 1 + n], front_key, ARGV[n]) and IN_BACK
      or stay_in_front(front_key, ARGV[n]) and IN_FRONT or NOWHERE
  end
  reply[3 * n], reply[3 * n + 1], reply[3 * n + 2] = place, 0, ''
  if place ~= NOWHERE then
    reply[3 * n + 1], reply[3 * n + 2] = lefts[n], mode and value or sub(value, 1, FOREIGN_BYTES)
  end
end
return reply

-- Reads, writes and deletes the value that is remembered for a lock, and tells its waiters of it.
--
-- KEYS  the lock, the value's name and its other name; and to remember or tell, the front and back
--       of the queue, and the epoch's key if it can be declared. While a Cluster slot migrates a
--       step comes in two parts, with one key each: the lock, and then the value.
-- ARGV  those of epoch_guard.lua, the verb, the part ("whole", "lock" or "value"), and what the verb takes.
-- Returns an answer as the settle script does, or the name of another answer and what it has.

-- The most waiters that one call tells, as many as the settle script shows.
local PAGE = 256
local verb, part = ARGV[3], ARGV[4]
local lock, front_key, back_key = part ~= 'value' and KEYS[1], KEYS[4], KEYS[5]
local names = part == 'whole' and { KEYS[2], KEYS[3] } or part == 'value' and { KEYS[1] } or {}

-- The stamp of the lock's exclusive holder, the rest of its line, and its owner.
local function read_holder()
  local value = lock and (start_of_foreign(lock, call('PTTL', lock), FOREIGN_BYTES) or call('MGET', lock)[1])
  return match(value or '', '^bl1 (%d+)( %d+ x (%S+) .*)')
end

-- A script whose first write is PEXPIRE goes on when memory is full.
local function write(key, value, span)
  call('PEXPIRE', key, span)
  call('SET', key, value, 'PX', span)
end

local function restamp(stamp, rest)
  local left = call('PTTL', lock)
  if left >= 0 then write(lock, format('bl1 %.0f', stamp + 1) .. rest, format('%.0f', max(left, 1))) end
end

local function recall(most_bytes)
  for _, name in ipairs(names) do
    local value = call('MGET', name)[1]
    if value then return #value > most_bytes and { 'larger', #value } or { 'value', value } end
  end
  return { 'none', tonumber((read_holder())) or 0 }
end

-- A value's stamp is its end, in microseconds.
local function forget(expected)
  local stamp, rest = read_holder()
  if stamp then restamp(stamp, rest) end
  for _, name in ipairs(names) do
    local left = call('PTTL', name)
    stamp = (left < 0 and 1 or now + left) * 1000
    if left ~= -2 and stamp ~= expected then return -stamp end
    call('DEL', name)
  end
  return DONE
end

-- Tells the front of the queue and a page of its back, or only the page that is after a place.
local function tell(channel_prefix, after)
  local told = {}
  local function tell_one(line)
    local whose, ticket = match(line, '^%d+ %d+ %S+ %d+ %d+ (%x+)%.(%d+)')
    if whose and not told[whose] then
      told[whose] = true
      redis.pcall('PUBLISH', channel_prefix .. whose, ticket .. ' -1 0 ' .. lock)
    end
  end
  if not front_key then return DONE end
  for line in string.gmatch(not after and call('MGET', front_key)[1] or '', '[^\n]+') do tell_one(line) end
  if call('PTTL', back_key) == -2 then return DONE end
  local back = open_roster(back_key, now)
  local lines, last = back.lines(PAGE, after)
  for n = 1, #lines do tell_one(lines[n]) end
  return lines[PAGE] and { 'more', select(2, back.find(last)) } or DONE
end

local function remember(channel_prefix, owner, expected, span, value)
  if lock then
    local stamp, rest, holder = read_holder()
    if holder ~= owner then return is_stale() and STALE or GONE end
    if stamp ~= expected then return -stamp end
    restamp(stamp, rest)
  end
  -- Apart from its lock, the holder may be stale by now.
  if names[1] and (lock or call('PTTL', names[1]) == -2) then write(names[1], value, span) end
  return tell(channel_prefix)
end

if verb == 'recall' then return recall(tonumber(ARGV[5])) end
if verb == 'forget' then return forget(tonumber(ARGV[5])) end
if verb == 'tell' then return tell(ARGV[5], ARGV[6]) end
if verb == 'remember' then return remember(unpack(ARGV, 5)) end
error('unknown step ' .. verb)

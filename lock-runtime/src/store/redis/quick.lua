-- Takes, releases and renews many exclusive locks that nobody else wants. Whatever it cannot do
-- it leaves untouched for the settle script.
--
-- KEYS  the locks to take, to release and to renew; and if there is anything to take,
--       the queues of those locks the token counter, and the epoch's key if it can be declared.
-- ARGV  those of epoch_guard.lua; how many of each kind; then three for each run of locks that are
--       treated alike: its last position, its line from after the time, and its lease. The takes'
--       runs come last, and the other lines stop after the owner.
-- Returns the token of the takes, the time, and then the positions of the locks that were left.
local call, find, tonumber, KEYS, ARGV = redis.call, string.find, tonumber, KEYS, ARGV
local takes, releases = tonumber(ARGV[3]), tonumber(ARGV[4])
if takes > 0 and is_stale() then return STALE end
local locks, time = takes + releases + ARGV[5], call('TIME')
local now, counter = time[1] * 1000000 + time[2], locks + takes + 1
local reply, run = { 0, now }, 6

-- stored[n - takes] is the value of KEYS[n], and stored[queues + n] that of its queue.
local stored, queues = call('MGET', unpack(KEYS, takes + 1, takes > 0 and counter or locks)), locks - takes

-- Releases and renewals go first: a script that starts with them still runs when memory is full.
local first, freed, count = takes + 1, {}, 0
while first <= locks do
  local last, mark, lease, ours = tonumber(ARGV[run]), ARGV[run + 1], ARGV[run + 2], nil
  for n = first, last do
    local value = stored[n - takes]
    -- After "bl1 " and the 16 digits of its time, a line says that nobody waits, and whose it is.
    if value ~= ours and find(value or '', mark, 21, true) ~= 21 then
      reply[#reply + 1] = n
    elseif n <= takes + releases then
      ours, count, freed[count + 1] = value, count + 1, KEYS[n]
    else
      local left = call('PTTL', KEYS[n])
      call('PEXPIRE', KEYS[n], left > tonumber(lease) and string.format('%.0f', left) or lease)
    end
  end
  first, run = last + 1, run + 3
end
if count > 0 then call('DEL', unpack(freed)) end

if takes > 0 then
  local head, left = string.format('bl1 %.0f', now), #reply
  -- In Kvrocks NX replaces a key that is no string, such as a roster. Redis 7 names itself, and is trusted.
  local doubts_nx = (redis.REDIS_VERSION_NUM or 0) < 0x070000
  first = 1
  while first <= takes do
    local last, value, lease = tonumber(ARGV[run]), head .. ARGV[run + 1], ARGV[run + 2]
    for n = first, last do
      if stored[queues + n] or doubts_nx and call('PTTL', KEYS[n]) ~= -2
        or not call('SET', KEYS[n], value, 'NX', 'PX', lease) then
        reply[#reply + 1] = n
      end
    end
    first, run = last + 1, run + 3
  end
  if #reply - left < takes then
    reply[1] = math.max((tonumber(stored[counter - takes]) or 0) + 1, now)
    call('SET', KEYS[counter], string.format('%.0f', reply[1]))
  end
end
return reply

-- Takes one exclusive lock that nobody else wants, at less cost than quick.lua.
--
-- KEYS  the lock, its queue and the token counter.
-- ARGV  its line from after the time, and its lease.
-- Returns the token, or -1 if it leaves the lock for the settle script.
local call = redis.call
local stored = call('MGET', KEYS[2], KEYS[3])
if stored[1] then return -1 end
-- In Kvrocks NX replaces a key that is no string, such as a roster. Redis 7 names itself, and is trusted.
if (redis.REDIS_VERSION_NUM or 0) < 0x070000 and call('PTTL', KEYS[1]) ~= -2 then return -1 end
local time = call('TIME')
local now = time[1] .. string.sub('00000' .. time[2], -6)
if not call('SET', KEYS[1], 'bl1 ' .. now .. ARGV[1], 'NX', 'PX', ARGV[2]) then return -1 end
local token, last = time[1] * 1000000 + time[2], tonumber(stored[2]) or 0
if token <= last then token, now = last + 1, string.format('%.0f', last + 1) end
call('SET', KEYS[3], now)
return token

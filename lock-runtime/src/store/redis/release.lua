-- Releases one exclusive lock that nobody else wants, at less cost than quick.lua.
--
-- KEYS  the lock.
-- ARGV  its line from after the time, up to the owner.
-- Returns 0, or -1 if it leaves the lock for the settle script.
local value = redis.call('MGET', KEYS[1])[1]
if not value or string.find(value, ARGV[1], 21, true) ~= 21 then return -1 end
redis.call('DEL', KEYS[1])
return 0

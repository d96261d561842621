-- Renews one exclusive lock that no other client wants, under a new description and a new token.
--
-- KEYS  the lock and the token counter.
-- ARGV  its new line from after the time, its lease, and how much of that line is the old one's too.
-- Returns the token, or -1 if it leaves the lock for the settle script.
local call = redis.call
local stored = call('MGET', KEYS[1], KEYS[2])
if string.find(stored[1] or '', string.sub(ARGV[1], 1, ARGV[3]), 21, true) ~= 21 then return -1 end
local time, left = call('TIME'), call('PTTL', KEYS[1])
local now = time[1] * 1000000 + time[2]
local token = math.max((tonumber(stored[2]) or 0) + 1, now)
local lease = left > tonumber(ARGV[2]) and string.format('%.0f', left) or ARGV[2]
call('SET', KEYS[2], string.format('%.0f', token))
call('SET', KEYS[1], string.format('bl1 %.0f', now) .. ARGV[1], 'PX', lease)
return token

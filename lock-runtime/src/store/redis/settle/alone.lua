-- Applies one client's steps to one lock, then grants the lock to whoever is next and fits.
-- The files of this folder are one script, in the order that call/script.rs gives.
-- docs/redis-format.md describes what is stored.
--
-- KEYS  the lock, the front of its queue, the token counter, the back of its queue, and a key
--       that never exists, so that a migrating Cluster slot refuses the call. It then comes again
--       with only the lock: the queue is left alone and nothing is granted.
--       Last comes the epoch's key, if it can be declared.
-- ARGV  those of epoch_guard.lua; the channel prefix, the client and its "pid host "; the short way
--       to try, if there is one; in a grace, its end and a line for each hold; and a string for each step.
--
-- The short ways come first. They take or release an exclusive lock that nobody else wants, which is
-- the commonest call, and return only the step's answer. On meeting a rival they write nothing.
local client, process, short_way, FIRST_STEP = ARGV[4], ARGV[5], ARGV[6], 9

if short_way == 'release' then
  local mark = ' 0 x ' .. client .. '.' .. string.match(ARGV[FIRST_STEP], '%d+') .. ' '
  -- After "bl1 " and the 16 digits of its time, a line says that nobody waits, and whose it is.
  if string.find(redis.call('MGET', KEYS[1])[1] or '', mark, 21, true) == 21 then
    redis.call('DEL', KEYS[1])
    return 0
  end
end

if is_stale() then return STALE end

if short_way == 'take' and redis.call('PTTL', KEYS[1]) == -2 then
  local stored = redis.call('MGET', KEYS[2], KEYS[3])
  if not stored[1] then
    local ticket, lease, desc = string.match(ARGV[FIRST_STEP], '^acquire (%d+) x (%d+) %d+ %d+ (.*)')
    local time = redis.call('TIME')
    local now_text = time[1] .. string.sub('00000' .. time[2], -6)
    local token, last = time[1] * 1000000 + time[2], tonumber(stored[2]) or 0
    redis.call('SET', KEYS[3], token > last and now_text or string.format('%.0f', last + 1))
    redis.call('SET', KEYS[1], 'bl1 ' .. now_text .. ' 0 x ' .. client .. '.' .. ticket .. ' ' .. process .. desc, 'PX', lease)
    return math.max(token, last + 1)
  end
end

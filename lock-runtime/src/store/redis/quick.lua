-- Takes, releases and renews many exclusive locks that nobody else wants. Whatever it cannot do
-- it leaves untouched for settle.lua.
--
-- KEYS  the locks to take, to release and to renew; the queues of the first two kinds; and the
--       token counter if there is anything to take.
-- ARGV  how many of each kind; then for each take its lease and "owner pid host desc", for each
--       release its owner, and for each renewal its owner and lease.
-- Returns the token of the takes, then the positions in KEYS of the locks that were left.
local call, match = redis.call, string.match
local takes, releases, renewals = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local locks = takes + releases + renewals
local OWNER = '^bl1 %d+ 0 x (%S+)'

-- stored[n] is the value of KEYS[takes + n].
local stored = call('MGET', unpack(KEYS, takes + 1))
local queues = locks - takes
local reply = { 0 }

-- Renewals and releases go first: a script that starts with them still runs when memory is full.
local arg = 4 + 2 * takes + releases
for n = releases + 1, releases + renewals do
  local key = KEYS[takes + n]
  if stored[n] and match(stored[n], OWNER) == ARGV[arg] then
    local left = call('PTTL', key)
    call('PEXPIRE', key, left > tonumber(ARGV[arg + 1]) and string.format('%.0f', left) or ARGV[arg + 1])
  else
    reply[#reply + 1] = takes + n
  end
  arg = arg + 2
end

if releases > 0 then
  local freed = {}
  for n = 1, releases do
    if stored[n] and not stored[queues + takes + n] and match(stored[n], OWNER) == ARGV[3 + 2 * takes + n] then
      freed[#freed + 1] = KEYS[takes + n]
    else
      reply[#reply + 1] = takes + n
    end
  end
  if freed[1] then call('DEL', unpack(freed)) end
end

if takes > 0 then
  local time = call('TIME')
  reply[1] = math.max((tonumber(stored[#KEYS - takes]) or 0) + 1, time[1] * 1000000 + time[2])
  call('SET', KEYS[#KEYS], string.format('%.0f', reply[1]))
  local head = 'bl1 ' .. time[1] .. string.format('%03d', time[2] / 1000) .. ' 0 x '
  for n = 1, takes do
    if stored[queues + n] or not call('SET', KEYS[n], head .. ARGV[3 + 2 * n], 'NX', 'PX', ARGV[2 + 2 * n]) then
      reply[#reply + 1] = n
    end
  end
end
return reply

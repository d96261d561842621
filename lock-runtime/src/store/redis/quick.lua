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

-- The queue of KEYS[n] is KEYS[locks + n].
local stored = call('MGET', unpack(KEYS))
local reply = { 0 }

-- Renewals and releases go first: a script that starts with them still runs when memory is full.
local arg = 4 + 2 * takes + releases
for n = takes + releases + 1, locks do
  if stored[n] and match(stored[n], OWNER) == ARGV[arg] then
    local left, lease = call('PTTL', KEYS[n]), ARGV[arg + 1]
    call('PEXPIRE', KEYS[n], left > tonumber(lease) and string.format('%.0f', left) or lease)
  else
    reply[#reply + 1] = n
  end
  arg = arg + 2
end

if releases > 0 then
  local freed = {}
  for n = takes + 1, takes + releases do
    if stored[n] and not stored[locks + n] and match(stored[n], OWNER) == ARGV[3 + takes + n] then
      freed[#freed + 1] = KEYS[n]
    else
      reply[#reply + 1] = n
    end
  end
  if freed[1] then call('DEL', unpack(freed)) end
end

local head
for n = 1, takes do
  local free = not stored[n] and not stored[locks + n]
  if free and not head then
    local time = call('TIME')
    reply[1] = math.max((tonumber(stored[#KEYS]) or 0) + 1, time[1] * 1000000 + time[2])
    call('SET', KEYS[#KEYS], string.format('%.0f', reply[1]))
    head = 'bl1 ' .. time[1] .. string.format('%06d', time[2]) .. ' 0 x '
  end
  -- MGET does not show a key that is not a string, but NX respects it.
  if not (free and call('SET', KEYS[n], head .. ARGV[3 + 2 * n], 'NX', 'PX', ARGV[2 + 2 * n])) then
    reply[#reply + 1] = n
  end
end
return reply

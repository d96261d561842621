-- Takes, releases and renews many exclusive locks that nobody else wants. Whatever it cannot do
-- it leaves untouched for settle.lua.
--
-- KEYS  the locks to take, to release and to renew; and if there is anything to take,
--       the queues of those locks and the token counter.
-- ARGV  how many of each kind; "client."; "ticket " for each lock; then the terms of the renewals
--       and of the takes, in threes: the position from which they apply, the lease, "pid host desc".
-- Returns the token of the takes, then the positions of the locks that were left.
local call, find, KEYS, ARGV = redis.call, string.find, KEYS, ARGV
local takes, releases, renewals = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local locks, client = takes + releases + renewals, ARGV[4]
local reply = { 0 }

-- stored[n - takes] is the value of KEYS[n], and stored[queues + n] that of its queue.
local stored, queues = call('MGET', unpack(KEYS, takes + 1)), locks - takes

local terms, next_terms, lease, card = 5 + locks, tonumber(ARGV[5 + locks]), nil, nil
local function read_terms()
  lease, card, terms = ARGV[terms + 1], ARGV[terms + 2], terms + 3
  next_terms = tonumber(ARGV[terms])
end

-- Releases and renewals go first: a script that starts with them still runs when memory is full.
if takes < locks then
  local freed = {}
  -- After "bl1 " and the 16 digits of its time, a line says that nobody waits, and whose it is.
  local ours = ' 0 x ' .. client
  local ticket_at = 21 + #ours
  for n = takes + 1, locks do
    if n == next_terms then read_terms() end
    local value = stored[n - takes] or ''
    if find(value, ours, 21, true) ~= 21 or find(value, ARGV[4 + n], ticket_at, true) ~= ticket_at then
      reply[#reply + 1] = n
    elseif n <= takes + releases then
      freed[#freed + 1] = KEYS[n]
    else
      local left = call('PTTL', KEYS[n])
      call('PEXPIRE', KEYS[n], left > tonumber(lease) and string.format('%.0f', left) or lease)
    end
  end
  if freed[1] then call('DEL', unpack(freed)) end
end

if takes > 0 then
  local time = call('TIME')
  local now = time[1] * 1000000 + time[2]
  local head, left = string.format('bl1 %.0f 0 x ', now) .. client, #reply
  for n = 1, takes do
    if n == next_terms then read_terms() end
    if stored[queues + n] or not call('SET', KEYS[n], head .. ARGV[4 + n] .. card, 'NX', 'PX', lease) then
      reply[#reply + 1] = n
    end
  end
  if #reply - left < takes then
    reply[1] = math.max((tonumber(stored[#KEYS - takes]) or 0) + 1, now)
    call('SET', KEYS[#KEYS], string.format('%.0f', reply[1]))
  end
end
return reply

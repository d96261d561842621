-- Moves an exclusive lock between a ticket and a reservation, and extends or cancels one.
-- A reservation is in its lock's own line, so it needs no other key and ends with the lock.
--
-- KEYS  the lock; and to resume, the token counter, unless a Cluster slot is migrating.
-- ARGV  the verb, the reservation's proof, a lease, the ticket's owner, its "pid host", and
--       perhaps a new description.
-- Returns the answer, '' and 0, as memo.lua does.
local NOBODY = '0000000000000000.1000000000000000000'
local lock, counter_key = KEYS[1], KEYS[2]
local verb, proof, lease, owner, process = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4], ARGV[5]

local stored = call('MGET', unpack(KEYS))
local flag, holder, its_proof, desc = match(stored[1] or '', '^bl1 %d+ (%d+) x (%S+) %d+ [^ \t]*\t?(%x*) (.*)')
local left = call('PTTL', lock)

-- PEXPIRE comes first, so that this works when memory is full.
local function give_to(new_owner, span, token)
  span = format('%.0f', max(span, 1))
  call('PEXPIRE', lock, span)
  if token then call('SET', counter_key, format('%.0f', token)) end
  local line = format('bl1 %.0f ', now_us) .. flag .. ' x ' .. new_owner .. ' ' .. process .. '\t' .. proof
  call('SET', lock, line .. ' ' .. (ARGV[6] or desc), 'PX', span)
end

local answer = DONE
if verb == 'detach' and holder == owner then
  give_to(NOBODY, lease > 0 and lease or left)
elseif its_proof ~= proof then
  answer = GONE
elseif verb == 'detach' then
  -- It has run before.
elseif holder ~= NOBODY and holder ~= owner then
  answer = BLOCKED
elseif verb == 'extend' then
  if lease > max(left, 0) then call('PEXPIRE', lock, ARGV[3]) end
elseif verb == 'cancel' then
  call('DEL', lock)
elseif counter_key then
  answer = max((tonumber(stored[2]) or 0) + 1, now_us)
  give_to(owner, max(left, lease), answer)
else
  answer = LATER
end
return { answer, '', 0 }

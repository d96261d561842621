-- Grant the lock to the head of the queue for as long as the head fits. `unfinished` says that
-- this call reached one of its limits, so the next may grant more.
local head, unfinished = 1, false
local is_kept = count == 0 and not foreign and unqueued_until > now
while not foreign and not (is_kept and front_key) and (count == 0 or kind ~= 'x') do
  unfinished = #messages >= OFFERS or back and not back.pull(head)
  local entry = queue[head]
  if unfinished or not entry then break end

  local mode, lease, owner, card = match(entry.line, '^%d+ %d+ (%S+) (%d+) %d+ (%S+) (.*)')
  local fits = count == 0
  if not fits and (not group or #entry.ticket == NEW_TICKET) then
    fits = kind == 's' and mode == 's' or kind ~= 's' and count < (tonumber(match(mode, '^p(%d+)')) or 0)
  end

  if not fits then
    -- One that only tries holds nobody up.
    if entry.waiters > 0 then break end
    blocked = true
  elseif not counter_key then
    reply[entry.slot] = LATER
  else
    local ends = now + lease
    token, count, kind = token + 1, count + 1, mode
    if entry.slot then
      reply[entry.slot] = token
    else
      -- Its client may be dead, so the lease is no longer than the entry would have lived.
      ends = math.min(entry.ends, ends)
      messages[#messages + 1] = { whose = entry.whose, ticket = entry.ticket, token = token, arrived = entry.arrived }
    end
    holders[#holders + 1] = { since = now_text, ends = ends, mode = mode, owner = owner, card = card,
      place = token }
  end
  head = head + 1
end

-- Whoever asked first after a migration would pass the waiters that could not be queued during it.
if is_kept then
  holders[1], count, changed = { since = now_text, ends = unqueued_until, mode = 'x', owner = PLACEHOLDER,
    card = process .. 'its waiters, while the key moves to another server' }, 1, true
end

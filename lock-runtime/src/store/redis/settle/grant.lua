-- Grants the lock to the head of the queue for as long as the head fits. Returns the place of the
-- first entry that is left, and whether this call reached a limit, so that the next may grant more.
local function grant(lock, queue, outcome)
  local holders, entries, back, reply, messages = lock.holders, queue.entries, queue.back, outcome.reply, outcome.messages
  local head, unfinished, count, kind, token = 1, false, lock.count, lock.kind, outcome.token
  local is_kept = count == 0 and not lock.foreign and lock.unqueued_until > now
  while not in_grace and not lock.foreign and not (is_kept and front_key) and (count == 0 or kind ~= 'x') do
    unfinished = #messages >= OFFERS or back and not back.pull(head)
    local entry = entries[head]
    if unfinished or not entry then break end

    local mode, lease, owner, card = match(entry.line, '^%d+ %d+ (%S+) (%d+) %d+ (%S+) (.*)')
    local fits = count == 0
    if not fits and (not lock.group or #entry.ticket == NEW_TICKET) then
      fits = kind == 's' and mode == 's' or kind ~= 's' and count < (tonumber(match(mode, '^p(%d+)')) or 0)
    end

    if not fits then
      -- One that only tries holds nobody up.
      if entry.waiters > 0 then break end
      outcome.blocked = true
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
    holders[1], count, lock.changed = { since = now_text, ends = lock.unqueued_until, mode = 'x', owner = PLACEHOLDER,
      card = process .. 'its waiters, while the key moves to another server' }, 1, true
  end
  lock.count, outcome.token = count, token
  return head, unfinished
end

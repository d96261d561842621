-- Applies the steps to the lock and the queue, and puts their answers in `outcome`.
local function apply_steps(lock, queue, outcome)
  local holders, holder_of, group = lock.holders, lock.holder_of, lock.group
  local entries, back, reply = queue.entries, queue.back, outcome.reply
  for index = FIRST_STEP, #ARGV do
    local verb, subject, rest = match(ARGV[index], '^(%S+) (%S*) ?(.*)')
    local slot, answer = FIELDS + index - FIRST_STEP + 1, DONE
    local owner = verb == 'evict' and subject or client .. '.' .. subject
    local holder, entry = holder_of[owner] or group and group.read(owner), queue.entry_of[subject]

    if verb == 'acquire' then
      local mode, lease, age, waiters, desc = match(rest, '^(%S+) (%d+) (%d+) (%d+) (.*)')
      if holder and not no_token then
        holder.ends, outcome.token, lock.changed = max(holder.ends, now + lease), outcome.token + 1, true
        holder.lease_ends, answer = holder.lease_ends and max(holder.lease_ends, now + lease), outcome.token
      elseif holder then
        -- It takes itself to be queued, so its grant must last as a place would.
        if in_grace then
          holder.ends, lock.changed = max(holder.ends, now + QUEUE_LIFE), true
          holder.lease_ends = holder.lease_ends and max(holder.lease_ends, now + QUEUE_LIFE)
        end
        answer = no_token
      else
        if not entry then
          entry = back and back.take(owner) or new_entry('', now_us - age, 0, 0, client, subject)
          local place = #entries + 1
          while place > 1 and is_ahead(entry, entries[place - 1]) do
            entries[place], place = entries[place - 1], place - 1
          end
          entries[place] = entry
        end
        entry.ends, entry.waiters, entry.slot, answer = now + QUEUE_LIFE, waiters + 0, slot, in_grace and GRACE or BLOCKED
        entry.line = format('%.0f %.0f ', entry.arrived, entry.ends) .. mode .. ' ' .. lease .. ' ' .. waiters
          .. ' ' .. owner .. ' ' .. process .. desc
        if not front_key and entry.waiters > 0 then lock.unqueued_until = now + UNQUEUED_LIFE end
      end
    elseif verb == 'reservation' then
      local step = { owner = owner, process = process, now_us = now_us, token = outcome.token + 1, no_token = no_token }
      step.verb, step.rest = match(rest, '^(%S+) (.*)')
      holder, answer = holder or holders[1] and holders[1].ends > now and holders[1], GONE
      if holder then
        local earlier_owner, written = holder.owner
        answer, written = apply_to_reservation(holder, step)
        holder_of[earlier_owner], lock.changed = nil, lock.changed or written
        holder_of[holder.owner] = holder.ends > now and holder or nil
        outcome.token, outcome.blocked = max(outcome.token, answer), outcome.blocked or answer == BLOCKED
      end
    elseif verb == 'look' then
      outcome.look = rest == '' or rest
    elseif verb == 'evict_foreign' then
      if lock.foreign and lock.value and string.sub(lock.value, 1, FOREIGN_BYTES) == rest then lock.foreign = false else answer = GONE end
    elseif verb == 'release' and not holder then
      leave_queue(queue, subject)
      answer = GONE
    elseif verb == 'renew' and not holder or verb == 'evict' and not (holder and holder.since == rest) then
      answer = GONE
    elseif verb == 'renew' then
      local lease, renamed, desc = match(rest, '^(%d+)( ?)(.*)')
      holder.ends, lock.changed = max(holder.ends, now + lease), true
      holder.lease_ends = holder.lease_ends and max(holder.lease_ends, now + lease)
      if renamed ~= '' then
        holder.card, holder.since, holder.lease_ends = process .. desc, now_text, nil
        if not no_token then outcome.token, answer = outcome.token + 1, outcome.token + 1 end
      end
    elseif verb == 'release' then
      holder_of[owner], holder.ends, holder.lease_ends, lock.changed = nil, now + rest, nil, true
      -- Under a new name, no late step can find what min_hold leaves behind.
      if rest ~= '0' then holder.owner = owner .. '+' end
    elseif verb == 'evict' then
      holder_of[owner], holder.ends, lock.changed = nil, now, true
      local whose, ticket = match(owner, '^(%x+)%.(%d+)$')
      if whose then outcome.messages[#outcome.messages + 1] = { whose = whose, ticket = ticket } end
    else
      error('unknown step ' .. verb)
    end
    reply[slot] = answer
  end
  reply[FIELDS + #ARGV - FIRST_STEP + 2] = nil

  -- Drop the holders that have gone, and a roster that they leave empty.
  local count = lock.unread
  for n = 1, #holders do
    local holder = holders[n]
    holders[n] = nil
    -- A hold that ends in a grace keeps its line until that does, so that no late request puts it back.
    if in_grace and holder_of[holder.owner] ~= holder and holder.ends < grace_ends then
      holder.owner, holder.ends, holder.lease_ends = match(holder.owner, '^[^+]*') .. '+', grace_ends, nil
      holder.card = string.gsub(holder.card, '^(%d+ [^ \t]*)\t%x*', '%1')
    end
    if holder.ends > now then count, holders[count - lock.unread + 1] = count + 1, holder end
  end
  if group and count == 0 then
    call('UNLINK', lock_key)
    lock.group, lock.left, lock.changed = false, -2, false
  end
  lock.count = count
end

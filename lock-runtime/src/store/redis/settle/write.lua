-- Writes the lock, the queue and the counter. Returns the holders' lines, and the first and the
-- last end of a lease.
--
-- A failed script keeps its earlier writes, so the counter precedes the grant. A script that starts
-- with PEXPIRE may go on when memory is full, which keeps all but new grants working.
local function write(lock, queue, waiting, floor, token)
  local holders, group, count, changed = lock.holders, lock.group, lock.count, lock.changed
  local back, overflow, new_front, is_wanted = queue.back, waiting.overflow, waiting.front, waiting.any
  local granted = token > floor
  local requeued = front_key and is_wanted and new_front ~= queue.stored
  if back or overflow or requeued and not (changed or granted) then call('PEXPIRE', front_key, QUEUE_LIFE) end

  -- In place of an end, an exclusive holder's line says who may be waiting, so that a quick script
  -- need not look: nobody, a queue, or until the time that it gives, callers that could not be queued.
  local UNWANTED, MAY_HAVE_QUEUE = ' 0 ', ' 1 '
  local wanted_by = UNWANTED
  if lock.unqueued_until > now then
    wanted_by = format(' %.0f ', lock.unqueued_until)
  elseif is_wanted or not front_key then
    wanted_by = MAY_HAVE_QUEUE
  end
  local lines, first_end, last_end, all_new = {}, math.huge, now, true
  for n = 1, #holders do
    local holder = holders[n]
    first_end, last_end = math.min(first_end, holder.ends), max(last_end, holder.ends)
    all_new = all_new and #holder.owner >= NEW_OWNER
    local resumed = holder.lease_ends and format('\v%.0f,%.0f\t', holder.lease_ends, holder.reservation_ends)
    lines[n] = 'bl1 ' .. holder.since .. (holder.mode == 'x' and wanted_by or format(' %.0f ', holder.ends))
      .. holder.mode .. ' ' .. holder.owner .. ' ' .. (resumed and string.gsub(holder.card, '\t', resumed, 1) or holder.card)
  end

  local lease = count > 0 and format('%.0f', max(last_end - now, group and lock.left or 0))
  if changed and lease then call('PEXPIRE', lock_key, lease) end
  if granted then call('SET', counter_key, token == now_us and now_text or format('%.0f', token)) end

  -- Before a holder is taken out of Redis to be put back, a ZADD shows that the ACL allows it.
  if not group and count > SMALL_GROUP and all_new and absent_key and (changed or granted) then
    call('ZADD', absent_key, 'XX', '0', '')
    call('DEL', lock_key)
    group = open_roster(lock_key, now)
    lock.group, group.taken = group, {}
  end
  if group then
    if changed or granted then
      group.set_total(0)
      for owner, line in pairs(group.taken) do group.remove(owner, line) end
      for n, holder in ipairs(holders) do
        -- A ticket that came again may have left a dead line, or one for its min_hold.
        if not group.taken[holder.owner] then group.take(holder.owner) end
        group.add(holder.owner, lines[n], holder.place or floor - count + n, holder.ends)
      end
    end
    first_end, last_end = group.nth_longest(count), group.nth_longest(1)
    if changed or granted then call('PEXPIRE', lock_key, format('%.0f', last_end - now)) end
  elseif count > 0 then
    local new_value = count == 1 and lines[1] or table.concat(lines, '\n')
    if granted or new_value ~= lock.value and (changed or is_wanted) then
      call('SET', lock_key, new_value, 'PX', lease)
    end
  end

  -- While there is a back there is a front, if only an empty one: a quick script looks no further.
  if requeued then call('SET', front_key, new_front, 'PX', QUEUE_LIFE) end
  if back or overflow then
    queue.back = back or open_back(queue.entries)
    queue.back.save(overflow or {})
  end
  if count == 0 and not lock.foreign and lock.left ~= -2 then call('DEL', lock_key) end
  if not is_wanted and queue.stored then call('DEL', front_key) end
  return lines, first_end, last_end
end

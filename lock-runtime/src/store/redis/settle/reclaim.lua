-- In a grace, puts back a hold that the server has forgotten, unless another may have had the lock since.
local function reclaim(lock, queue, counter, hold)
  local ticket, token, confirmed, mode, lease, proof, reserved_for, desc =
    match(hold, '^(%d+) (%d+) (%d+) (%S+) (%d+) (%x*) (%d+) (.*)')
  local owner, ends, group = client .. '.' .. ticket, now + lease, lock.group
  local function find(whose) return lock.holder_of[whose] or group and group.read(whose) end

  local holder = find(owner)
  if holder then
    holder.ends, lock.changed = max(holder.ends, ends), true
    holder.lease_ends = holder.lease_ends and max(holder.lease_ends, ends)
    return
  end
  -- Every grant, by any release, lifts the counter to the clock.
  if counter > confirmed + 0 or lock.foreign or find(owner .. '+') then return end

  -- Holders that it cannot be beside are either newer, or had left before it came.
  if mode == 'x' or string.sub(lock.kind or '', 1, 1) ~= string.sub(mode, 1, 1) then
    for _, other in ipairs(lock.holders) do
      if other.since + 0 > token + 0 then return end
    end
    for _, line in ipairs(group and group.lines(EVERY_LINE) or {}) do
      local since, its_end = match(line, '^bl1 (%d+) (%d+)')
      if since + 0 > token + 0 and its_end + 0 > now then return end
    end
    if group then call('UNLINK', lock_key) end
    lock.holders, lock.holder_of, lock.group, lock.unread = {}, {}, false, 0
  end

  holder = { since = token, ends = ends, mode = mode, owner = owner, card = process .. desc, place = token + 0 }
  if proof ~= '' then
    holder.card = string.sub(process, 1, -2) .. '\t' .. proof .. ' ' .. desc
    holder.ends, holder.lease_ends, holder.reservation_ends = max(ends, now + reserved_for), ends, now + reserved_for
  end
  lock.holders[#lock.holders + 1], lock.holder_of[owner], lock.kind, lock.changed = holder, holder, mode, true
  leave_queue(queue, ticket)
end

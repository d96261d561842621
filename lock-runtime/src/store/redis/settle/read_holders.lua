-- Reads the holders: all those of a string, but of a large group only those that a step names.
-- Anything that is not in our format is one foreign, exclusive holder. Returns the lock:
--
--   value, left         what was stored, and its PTTL
--   holders, holder_of  those that have been read, in order and by owner
--   foreign, group      whether it is foreign; the roster of a large group
--   kind, unread        the mode of any one holder; how many stay in the roster
--   unqueued_until      until when it is kept for waiters that could not be queued
--   count, changed      for later: how many hold it, and whether a step has changed one
local function read_holders(value, left)
  local HOLDER = 'bl1 (%d+) (%d+) (%S+) (%S+) ([^\n]*)'
  local holders, holder_of = {}, {}
  local lock = { value = value, left = left, holders = holders, holder_of = holder_of, foreign = left ~= -2,
    group = false, kind = false, unread = 0, unqueued_until = 0, count = 0, changed = false }

  if value and string.find(value, '^bl1 %d+ %d+ %S+ %S+ ') then
    lock.foreign = false
    for since, ends, mode, owner, card in string.gmatch(value, HOLDER) do
      local holder = { since = since, ends = ends + 0, mode = mode, owner = owner, card = card }
      if mode == 'x' then
        lock.unqueued_until, holder.ends = holder.ends, left == -1 and now + FOREVER or now + left
        local who, lease_ends, reservation_ends, rest = match(string.find(card, '\v', 1, true) and card or '',
          '^(%d+ [^ \v]*)\v(%d+),(%d+)(\t.*)')
        if who and lease_ends + 0 > now then
          holder.card, holder.lease_ends, holder.reservation_ends = who .. rest, lease_ends + 0, reservation_ends + 0
        elseif who then
          holder.card, holder.owner = who .. rest, NOBODY
        end
      end
      if holder.ends > now and (front_key or owner ~= PLACEHOLDER) then
        holders[#holders + 1], holder_of[holder.owner], lock.kind = holder, holder, mode
      end
    end
    return lock
  end

  local group = lock.foreign and not value and open_roster(lock_key, now)
  if not (group and group.total()) then return lock end
  group.prune()
  lock.group, lock.foreign, lock.unread, group.taken = group, false, group.count_living(), {}
  lock.kind = lock.unread > 0 and select(3, match(group.lines(1)[1], HOLDER))

  -- A holder that is read from the roster is written back, or not, with the rest of `holders`.
  function group.read(owner)
    local line, place = group.find(owner)
    local since, ends, mode, _, card = match(line or '', HOLDER)
    if not line or group.taken[owner] or tonumber(ends) <= now then return nil end
    local holder = { since = since, ends = tonumber(ends), mode = mode, owner = owner, card = card, place = place }
    holders[#holders + 1], holder_of[owner], group.taken[owner], lock.unread = holder, holder, line, lock.unread - 1
    return holder
  end
  return lock
end

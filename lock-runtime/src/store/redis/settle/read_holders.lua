-- Read the holders: all those of a string, but of a large group only those that a step names.
-- Anything that is not in our format is one foreign, exclusive holder.
local HOLDER = 'bl1 (%d+) (%d+) (%S+) (%S+) ([^\n]*)'
local holders, holder_of, foreign = {}, {}, left ~= -2
-- `kind` is the mode of any one holder, and `unread` counts those that stay in the group's roster.
local group, kind, unread, unqueued_until = nil, nil, 0, 0

if value and string.find(value, '^bl1 %d+ %d+ %S+ %S+ ') then
  foreign = false
  for since, ends, mode, owner, card in string.gmatch(value, HOLDER) do
    local holder = { since = since, ends = ends + 0, mode = mode, owner = owner, card = card }
    if mode == 'x' then
      unqueued_until, holder.ends = holder.ends, left == -1 and now + FOREVER or now + left
      local who, lease_ends, reservation_ends, rest = match(card, '^(%d+ [^ \v]*)\v(%d+),(%d+)(\t.*)')
      if who and lease_ends + 0 > now then
        holder.card, holder.lease_ends, holder.reservation_ends = who .. rest, lease_ends + 0, reservation_ends + 0
      elseif who then
        holder.card, holder.owner = who .. rest, NOBODY
      end
    end
    if holder.ends > now and (front_key or owner ~= PLACEHOLDER) then
      holders[#holders + 1], holder_of[holder.owner], kind = holder, holder, mode
    end
  end
elseif foreign and not value then
  local roster = open_roster(lock, now)
  if roster.total() then
    roster.prune()
    group, foreign, unread = roster, false, roster.count_living()
    kind = unread > 0 and select(3, match(roster.lines(1)[1], HOLDER))
  end
end

-- A holder that is read from the roster is written back, or not, with the rest of `holders`.
if group then
  group.taken = {}
  function group.read(owner)
    local line, place = group.find(owner)
    local since, ends, mode, _, card = match(line or '', HOLDER)
    if not line or group.taken[owner] or tonumber(ends) <= now then return nil end
    local holder = { since = since, ends = tonumber(ends), mode = mode, owner = owner, card = card, place = place }
    holders[#holders + 1], holder_of[owner], group.taken[owner], unread = holder, holder, line, unread - 1
    return holder
  end
end

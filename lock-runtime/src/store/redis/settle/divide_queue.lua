-- Divide those who still wait. The front has every entry of format 1, whose scripts know no back,
-- and the first few of format 2. The first rival of a client is `first`, or else `second`.
local front, overflow, waiting, first, second = { nil, nil, nil, nil }, nil, 0, nil, nil
local room, asks_in_front, asks_in_back = FRONT, false, false
while true do
  if back and room > 0 then back.pull(head) end
  local entry = queue[head]
  if not entry then break end
  head, blocked = head + 1, blocked or entry.slot

  local is_new = #entry.ticket == NEW_TICKET
  if entry.waiters == 0 then
    if unfinished then reply[entry.slot] = LATER end
  elseif is_new and room == 0 and back_key then
    overflow, asks_in_back = overflow or {}, asks_in_back or entry.slot
    overflow[#overflow + 1] = entry
  else
    front[#front + 1], waiting, asks_in_front = entry.line, waiting + entry.waiters, asks_in_front or entry.slot
    room, first = is_new and room - 1 or room, first or entry
    second = second or entry.whose ~= first.whose and entry
  end
end
local new_front = table.concat(front, '\n')
local is_wanted = new_front ~= '' or back and back.first()

-- Divides those who still wait, from `head` on. The front has every entry of format 1, whose
-- scripts know no back, and the first `room` of the others. Returns them:
--
--   front, overflow  the front as it is stored, and the entries for the back, if any
--   in_front, any    how many callers the front stands for, and whether anyone waits at all
--   first, second    the first rival of a client is `first`, or else `second`
--   only_in_back     whether the caller asks, and none of its entries is in the front
local function divide_queue(queue, room, head, unfinished, outcome)
  local entries, back, reply = queue.entries, queue.back, outcome.reply
  local front, overflow, in_front, first, second = { nil, nil, nil, nil }, nil, 0, nil, nil
  local asks_in_front, asks_in_back = false, false
  while true do
    if back and room > 0 then back.pull(head) end
    local entry = entries[head]
    if not entry then break end
    head, outcome.blocked = head + 1, outcome.blocked or entry.slot

    local is_new = #entry.ticket == NEW_TICKET
    if entry.waiters == 0 then
      if unfinished then reply[entry.slot] = LATER end
    elseif is_new and room == 0 and back_key then
      overflow, asks_in_back = overflow or {}, asks_in_back or entry.slot
      overflow[#overflow + 1] = entry
    else
      front[#front + 1], in_front, asks_in_front = entry.line, in_front + entry.waiters, asks_in_front or entry.slot
      room, first = is_new and room - 1 or room, first or entry
      second = second or entry.whose ~= first.whose and entry
    end
  end
  return { front = table.concat(front, '\n'), overflow = overflow, in_front = in_front, first = first, second = second,
    any = front[1] or back and back.first(), only_in_back = asks_in_back and not asks_in_front }
end

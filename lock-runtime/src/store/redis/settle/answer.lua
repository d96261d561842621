-- Tell the new holders, and answer the caller. The back's first entry counts as everyone's rival,
-- since to find a client's true one could take a long search.
local function rival_arrival(whose)
  local rival, hidden = first and (first.whose ~= whose and first or second), back and back.first()
  local arrived = rival and rival.arrived or now_us
  return hidden and math.min(hidden.arrived, arrived) or arrived
end

for n = 1, #messages do
  local message = messages[n]
  local offer = message.token
    and format(' %.0f %.0f ', message.token, max(rival_arrival(message.whose) - message.arrived, 0))
  redis.pcall('PUBLISH', ARGV[1] .. message.whose, message.ticket .. (offer or ' 0 0 ') .. lock)
end

-- Without the counter, nothing can be said of which grants are earlier.
reply[1] = counter_key and token or 2 ^ 53
reply[2] = front_key and max(now_us - rival_arrival(client), 0) or -1
-- When to ask again: at once if work is left, and not for an expiry that others are ahead for.
if unfinished or back and back.untidy then
  reply[3] = 0
elseif asks_in_back and not asks_in_front then
  reply[3] = -1
else
  reply[3] = foreign and left or count > 0 and first_end - now or -1
end
reply[4] = foreign and left or last_end - now
reply[5], reply[6] = waiting + (back and back.waiters or 0), now

-- Show the first holder to a step that was blocked, and a page of them to a look.
local more_after = 0
if foreign and (looking or blocked) then
  reply[7], reply[8] = 1, value and (looking and value or string.sub(value, 1, 1024))
elseif group and looking then
  local page, last = group.lines(PAGE, look_after)
  reply[8], more_after = table.concat(page, '\n'), page[PAGE] and select(2, group.find(last)) or 0
elseif group and blocked then
  local line = group.lines(1)[1]
  local is_dead = tonumber(match(line, '^bl1 %d+ (%d+)')) <= now
  reply[8] = is_dead and group.find(select(2, group.nth_longest(1))) or line
elseif looking or blocked then
  reply[8] = looking and table.concat(lines, '\n') or lines[1] or ''
end
if looking then
  local rest = back and not look_after and table.concat(back.lines(PAGE), '\n') or ''
  reply[#reply + 1] = { more_after, new_front .. '\n' .. rest }
end
return reply

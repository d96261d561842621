-- Tells the new holders, and returns the reply. The back's first entry counts as everyone's rival,
-- since to find a client's true one could take a long search.
local function answer(lock, back, waiting, outcome, unfinished, lines, first_end, last_end)
  local reply, messages, blocked, looking = outcome.reply, outcome.messages, outcome.blocked, outcome.look
  local first, second, foreign, group = waiting.first, waiting.second, lock.foreign, lock.group
  local look_after = looking ~= true and looking or nil
  local first_client, hidden = first and first.whose, back and back.first()
  local first_came, second_came = first and first.arrived or now_us, second and second.arrived or now_us
  if hidden then
    first_came, second_came = math.min(hidden.arrived, first_came), math.min(hidden.arrived, second_came)
  end

  for n = 1, #messages do
    local message = messages[n]
    local rival_came = message.whose == first_client and second_came or first_came
    local head_start = message.token and max(rival_came - message.arrived, 0) or 0
    local offered = message.token == now_us and now_text or format('%.0f', message.token or 0)
    redis.pcall('PUBLISH', channel_prefix .. message.whose, message.ticket .. ' ' .. offered .. format(' %.0f ', head_start) .. lock_key)
  end

  -- Without the counter, nothing can be said of which grants are earlier.
  reply[1] = counter_key and outcome.token or 2 ^ 53
  -- In a grace, earlier waiters may not have taken their places back yet.
  local is_queue_whole = front_key and lock.unqueued_until <= now and not in_grace
  reply[2] = is_queue_whole and max(now_us - (client == first_client and second_came or first_came), 0) or -1
  -- When to ask again: at once if work is left, and not for an expiry that others are ahead for.
  if unfinished or back and back.untidy then
    reply[3] = 0
  elseif not front_key then
    reply[3] = UNQUEUED_RETRY
  elseif in_grace then
    reply[3] = grace_ends - now
  elseif waiting.only_in_back then
    reply[3] = -1
  else
    reply[3] = foreign and lock.left or lock.count > 0 and first_end - now or -1
  end
  reply[4] = foreign and lock.left or last_end - now
  reply[5], reply[6] = waiting.in_front + (back and back.waiters or 0), now

  -- Show the first holder to a step that was blocked, and a page of them to a look.
  local more_after = 0
  if foreign and (looking or blocked) then
    reply[7], reply[8] = 1, lock.value and string.sub(lock.value, 1, FOREIGN_BYTES)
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
    reply[#reply + 1] = { more_after, waiting.front .. '\n' .. rest }
  end
  return reply
end

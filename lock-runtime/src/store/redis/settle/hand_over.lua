-- The commonest call under contention, at two thirds of the cost: an exclusive holder releases to the first
-- of a short queue, and its client's next waiter, if it has one, joins at the end.
-- Returns the reply that the other parts would give, or nothing if it leaves the call to them.
local function hand_over(stored)
  local released = stored.front and not stored.has_back and stored.left > 0 and #ARGV <= 5
    and match(ARGV[4], '^release (%d+) 0$')
  if not released or match(stored.value or '', '^bl1 %d+ 1 x (%S+) [^\v]*$') ~= client .. '.' .. released then return end
  local came, ends, lease, heir, ticket, card, front =
    match(stored.front, '^(%d+) (%d+) x (%d+) %d+ (%x+)%.(%d+) ([^\n]*)\n?(.*)')
  if not came or ends + 0 <= now or heir == client or #ticket ~= NEW_TICKET then return end

  local first_came, last_came, waiting = nil, came, 0
  for arrived, its_end, waiters, whose in string.gmatch(front, '(%d+) (%d+) %S+ %d+ (%d+) (%x+)[^\n]*') do
    if its_end + 0 <= now or whose == client or whose == heir then return end
    first_came, last_came, waiting = first_came or arrived + 0, arrived, waiting + waiters
  end
  local rival_wait = max(now_us - (first_came or now_us), 0)

  if ARGV[5] then
    local asks, terms, age, waiters, desc = match(ARGV[5], '^acquire (%d+) (%S+ %d+ )(%d+) ([1-9]%d*) (.*)')
    if not asks or now_us - age <= last_came + 0 then return end
    front = (first_came and front .. '\n' or '') .. format('%.0f %.0f ', now_us - age, now + QUEUE_LIFE)
      .. terms .. waiters .. ' ' .. client .. '.' .. asks .. ' ' .. process .. desc
    first_came, waiting = first_came or now_us - age, waiting + waiters
  end

  -- The writes are in the order, and for the reasons, that write.lua gives.
  local token, left = stored.floor + 1, math.min(ends - now, lease + 0)
  local token_text, left_text = token == now_us and now_text or format('%.0f', token), format('%.0f', left)
  local line = 'bl1 ' .. now_text .. (first_came and ' 1 x ' or ' 0 x ') .. heir .. '.' .. ticket .. ' ' .. card
  call('PEXPIRE', lock_key, left_text)
  call('SET', counter_key, token_text)
  call('SET', lock_key, line, 'PX', left_text)
  if first_came then call('SET', front_key, front, 'PX', QUEUE_LIFE) else call('DEL', front_key) end
  redis.pcall('PUBLISH', ARGV[1] .. heir,
    ticket .. ' ' .. token_text .. format(' %.0f ', max((first_came or now_us) - came, 0)) .. lock_key)
  return { token, rival_wait, left, left, waiting, now, 0, ARGV[5] and line or '', DONE, ARGV[5] and BLOCKED }
end

local handed_over = hand_over(stored)
if handed_over then return handed_over end

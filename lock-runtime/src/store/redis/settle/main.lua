-- The settle script, from what is stored to its answer.
local stored = read_keys()
local lock, queue = read_holders(stored.value, stored.left), read_queue(stored.front, stored.has_back)

-- What the call has to say. A step's answer has its `slot` in the reply.
local outcome = {
  reply = { 0, 0, 0, 0, 0, 0, 0, '', DONE, DONE },
  messages = {},
  -- The last token that has been given out.
  token = stored.floor,
  -- Whether a step was refused, and the page that one wants to see: true for the first.
  blocked = false,
  look = false,
}

if in_grace and counter_key then
  for hold in string.gmatch(holds, '[^\n]+') do reclaim(lock, queue, stored.counter, hold) end
end
apply_steps(lock, queue, outcome)
local head, unfinished = grant(lock, queue, outcome)
-- Every call reads the whole front. That pays only for a short queue, which a large group seldom has.
local waiting = divide_queue(queue, lock.group and 1 or FRONT, head, unfinished, outcome)
local lines, first_end, last_end = write(lock, queue, waiting, stored.floor, outcome.token)
return answer(lock, queue.back, waiting, outcome, unfinished, lines, first_end, last_end)

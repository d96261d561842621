-- The settle script, from its reads to its answer.
local left = call('PTTL', lock_key)
local foreign_start = start_of_foreign(lock_key, left, FOREIGN_BYTES)
local stored = not foreign_start and call('MGET', unpack(KEYS, 1, front_key and 3 or 1))
  or { foreign_start, unpack(front_key and call('MGET', front_key, counter_key) or {}) }
-- Kvrocks does not stop its clock during a script, so the lock may have expired in between.
if left >= 0 and not stored[1] then left = call('PTTL', lock_key) end
local floor = max(tonumber(stored[3]) or 0, now_us - 1)
local lock, queue = read_holders(stored[1], left), read_queue(stored[2])

-- What the call has to say. A step's answer has its `slot` in the reply.
local outcome = {
  reply = { 0, 0, 0, 0, 0, 0, 0, '', DONE, DONE },
  messages = {},
  -- The last token that has been given out.
  token = floor,
  -- Whether a step was refused, and the page that one wants to see: true for the first.
  blocked = false,
  look = false,
}

apply_steps(lock, queue, outcome)
local head, unfinished = grant(lock, queue, outcome)
local waiting = divide_queue(queue, head, unfinished, outcome)
local lines, first_end, last_end = write(lock, queue, waiting, floor, outcome.token)
return answer(lock, queue.back, waiting, outcome, unfinished, lines, first_end, last_end)

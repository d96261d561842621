-- Returns what is stored: the lock's `value` and its PTTL as `left`, the queue's `front` and whether it
-- `has_back`, the `counter`, and the `floor` that the next token must be above.
local function read_keys()
  local left = call('PTTL', lock_key)
  local foreign_start = start_of_foreign(lock_key, left, FOREIGN_BYTES)
  local values = not foreign_start and call('MGET', unpack(KEYS, 1, front_key and 3 or 1))
    or { foreign_start, unpack(front_key and call('MGET', front_key, counter_key) or {}) }
  -- Kvrocks does not stop its clock during a script, so the lock may have expired in between.
  if left >= 0 and not values[1] then left = call('PTTL', lock_key) end
  local counter = tonumber(values[3]) or 0
  return { value = values[1], left = left, front = values[2], has_back = back_key and call('PTTL', back_key) ~= -2,
    counter = counter, floor = max(counter, now_us - 1) }
end

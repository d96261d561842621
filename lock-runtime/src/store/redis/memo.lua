-- Reads, writes and deletes the value that is remembered for a lock, and tells its waiters of it.
--
-- KEYS  the lock, the value, and the front and back of the queue. While a Cluster slot migrates,
--       only the value: then the holder is taken at its word, and nobody is told.
-- ARGV  the verb, and what it takes.
-- Returns the answer, the value or '', and the place where telling stopped or 0.
local PAGE = 256
local verb, lock, memo_key, front_key, back_key = ARGV[1], KEYS[2] and KEYS[1], KEYS[2] or KEYS[1], KEYS[3], KEYS[4]

if verb == 'recall' then
  return { DONE, call('MGET', memo_key)[1] or '', 0 }
elseif verb == 'forget' then
  call('DEL', memo_key)
  return { DONE, '', 0 }
end

local channel_prefix, after, told = ARGV[2], nil, {}
local function tell(line)
  local whose, ticket = match(line, '^%d+ %d+ %S+ %d+ %d+ (%x+)%.(%d+)')
  if whose and not told[whose] then
    told[whose] = true
    redis.pcall('PUBLISH', channel_prefix .. whose, ticket .. ' -1 0 ' .. lock)
  end
end

if verb == 'remember' then
  local owner, span, value = ARGV[3], ARGV[4], ARGV[5]
  local stored = lock and call('MGET', lock, front_key) or {}
  if lock and match(stored[1] or '', '^bl1 %d+ %d+ x (%S+) ') ~= owner then return { GONE, '', 0 } end
  -- The work is done, so it must be recorded even if memory is full, which PEXPIRE first allows.
  call('PEXPIRE', memo_key, span)
  call('SET', memo_key, value, 'PX', span)
  for line in string.gmatch(stored[2] or '', '[^\n]+') do tell(line) end
else
  after = ARGV[3]
end

if not back_key or call('PTTL', back_key) == -2 then return { DONE, '', 0 } end
local back = open_roster(back_key, now)
local lines, last = back.lines(PAGE, after)
for n = 1, #lines do tell(lines[n]) end
return { DONE, '', lines[PAGE] and select(2, back.find(last)) or 0 }

-- Reads a primary's epoch, and begins a new one, with a grace, if the server has forgotten.
-- docs/redis-format.md describes the key, and link/epoch.rs the mark.
--
-- KEYS  the epoch.
-- ARGV  the grace in milliseconds; when the epoch began that the caller knows, if it knows one, and when it
--       last saw that; a mark that this server has, and one that it has been found to lack; its run_id
--       as this connection last saw it; the channel of those who know this key; and on a Cluster,
--       this primary's address and the others'.
-- Returns when the epoch began, the end of its grace and how much of that is left, its origin, the mark,
-- the run_id and the time.
local key, UNKNOWN = KEYS[1], '-'
local grace, known, seen, mark, lacked_mark, earlier_run, channel, address = unpack(ARGV, 1, 8)
local time = redis.call('TIME')
local now_us = time[1] * 1000000 + time[2]
local now = math.floor(now_us / 1000)

-- Asked from inside a script, it is that of the server with the keys, whatever stands before it.
local server = earlier_run ~= UNKNOWN and info('server') or ''
-- Kvrocks has no run_id, and a mark would not do there: each of its threads has its own scripts.
local run = string.match(server, 'run_id:(%w+)') or string.match(server, 'process_id:(%d+)') or UNKNOWN
local began, ends, origin, its_mark, its_run, its_address =
  string.match(redis.call('MGET', key)[1] or '', '^(%d+) (%d+) (%S+) (%S+) (%S+) (.*)')
local names_another = run ~= UNKNOWN and run ~= its_run and run ~= earlier_run

-- If the server has forgotten, where its data is from: a COPY of what the holders knew, or ELSEWHERE.
local COPY, ELSEWHERE = 'copy', 'elsewhere'
local function how_it_has_forgotten()
  -- A server with no epoch is new, unless someone has known one here.
  if not began then
    local listeners = known == '' and redis.pcall('PUBLISH', channel, '')
    return (known ~= '' or type(listeners) == 'number' and listeners > 0) and ELSEWHERE
  end
  -- The caller has come from another server, and no grace since it was last there has allowed for that.
  if known ~= '' and known ~= began and (ends + 0 <= seen + 0 or began + 0 < known + 0) then return ELSEWHERE end
  -- The key has come with its slot from a primary that runs on.
  for n = 9, #ARGV do
    if ARGV[n] == its_address then return false end
  end
  -- It has come from a snapshot, or from the primary that this one has replaced.
  if run ~= UNKNOWN and its_run ~= UNKNOWN then return names_another and COPY end
  return its_mark == lacked_mark and COPY
end

local forgotten = how_it_has_forgotten()
if forgotten or not began or names_another or its_mark == lacked_mark then
  if forgotten or not began then
    began, ends = string.format('%.0f', now_us), string.format('%.0f', forgotten and now + grace or 0)
    origin = forgotten or ELSEWHERE
  end
  its_mark = mark
  -- A script whose first write is PEXPIRE goes on when memory is full. SET takes the expiry off, so any will do.
  redis.call('PEXPIRE', key, '86400000')
  redis.call('SET', key, table.concat({ began, ends, origin, mark, run, address }, ' '))
else
  -- A write that changes nothing, which a primary refuses once it has been made a replica.
  local refusal = redis.pcall('SET', key, '', 'NX')
  if type(refusal) == 'table' and string.find(refusal.err or '', 'READONLY') then
    return redis.error_reply('READONLY it is a replica now')
  end
end

-- A clock that is set back does not bring an old grace back.
return { began, ends, began + 0 <= now_us and math.max(ends - now, 0) or 0, origin, its_mark, run, now }

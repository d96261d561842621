-- Applies one client's steps to one lock, then grants the lock to whoever is next and fits.
-- docs/redis-format.md describes what is stored.
--
-- KEYS  the lock, its queue, the token counter. While a Cluster slot migrates, only the lock:
--       then the queue is left alone and nothing is granted.
-- ARGV  the channel prefix, the client, its "pid host ", and a string for each step.
--
-- Every hand-over runs this, and Lua's time goes on making strings, tables and closures. So a
-- line is taken apart only as far as is needed, and is written back as it was read if unchanged.
local DONE, BLOCKED, GONE, LATER = 0, -1, -2, -3
local QUEUE_LIFE, FOREVER, FIELDS = '2000', 2 ^ 40, 8
local call, format, match, max, tonumber = redis.call, string.format, string.match, math.max, tonumber
local lock, queue_key, counter_key = KEYS[1], KEYS[2], KEYS[3]
local client, process = ARGV[2], ARGV[3]

local time = call('TIME')
local now_us = time[1] * 1000000 + time[2]
local now = math.floor(now_us / 1000)
local stored = call('MGET', unpack(KEYS))
local value, left = stored[1], call('PTTL', lock)
local floor = max(tonumber(stored[3]) or 0, now_us - 1)
local token = floor

-- Read the holders. Anything that is not in our format is one foreign, exclusive holder.
local holders, holder_of, foreign = {}, {}, left ~= -2
if value and match(value, '^bl1 %d+ %d+ %S+ %S+ ') then
  foreign = false
  for since, ends, mode, owner, card in string.gmatch(value, 'bl1 (%d+) (%d+) (%S+) (%S+) ([^\n]*)') do
    ends = mode == 'x' and now + (left < 0 and FOREVER or left) or tonumber(ends)
    if ends > now then
      local holder = { since = since, ends = ends, mode = mode, owner = owner, card = card }
      holders[#holders + 1], holder_of[owner] = holder, holder
    end
  end
end

local queue, is_queued = {}, {}
if stored[2] then
  for line, arrived, ends, waiters, whose, ticket in
    string.gmatch(stored[2], '((%d+) (%d+) %S+ %d+ (%d+) (%x+)%.(%d+)[^\n]*)')
  do
    if tonumber(ends) > now then
      -- `mine` is the ticket if it is the caller's, and `slot` is where its answer goes.
      queue[#queue + 1] = { line = line, arrived = tonumber(arrived), waiters = tonumber(waiters),
        whose = whose, mine = whose == client and ticket, slot = false }
      if whose == client then is_queued[ticket] = true end
    end
  end
end

-- Apply the steps.
local reply, messages = { 0, 0, 0, 0, 0, 0, 0, '', DONE, DONE }, {}
local changed, looking = false, false
for index = 4, #ARGV do
  local verb, subject, rest = match(ARGV[index], '^(%S+) (%S*) ?(.*)')
  local slot, answer = FIELDS + index - 3, DONE
  local owner = verb == 'evict' and subject or client .. '.' .. subject
  local holder, place = holder_of[owner], nil
  for n = 1, is_queued[subject] and #queue or 0 do
    if queue[n].mine == subject then place = n end
  end

  if verb == 'acquire' then
    local mode, lease, age, waiters, desc = match(rest, '^(%S+) (%d+) (%d+) (%d+) (.*)')
    if holder and counter_key then
      holder.ends, token, changed = max(holder.ends, now + lease), token + 1, true
      answer = token
    elseif holder then
      answer = LATER
    else
      local arrived = place and queue[place].arrived or now_us - age
      local entry = { arrived = arrived, waiters = tonumber(waiters), whose = client, mine = subject, slot = slot,
        line = format('%.0f %.0f ', arrived, now + QUEUE_LIFE) .. mode .. ' ' .. lease .. ' ' .. waiters
          .. ' ' .. owner .. ' ' .. process .. desc }
      if not place then
        place = #queue + 1
        while place > 1 and queue[place - 1].arrived > arrived do
          queue[place], place = queue[place - 1], place - 1
        end
      end
      queue[place], answer = entry, BLOCKED
    end
  elseif verb == 'look' then
    looking = true
  elseif verb == 'evict_foreign' then
    if foreign and value == rest then foreign = false else answer = GONE end
  elseif not holder or verb == 'evict' and holder.since ~= rest then
    if verb == 'release' and place then table.remove(queue, place) end
    answer = GONE
  elseif verb == 'renew' then
    local lease, renamed, desc = match(rest, '^(%d+)( ?)(.*)')
    holder.ends, changed = max(holder.ends, now + lease), true
    if renamed ~= '' then
      holder.card, holder.since = process .. desc, format('%.0f', now_us)
      if counter_key then token, answer = token + 1, token + 1 end
    end
  elseif verb == 'release' then
    holder_of[owner], holder.ends, changed = nil, now + rest, true
    -- Under a new name, no late step can find what min_hold leaves behind.
    if rest ~= '0' then holder.owner = owner .. '+' end
  else
    holder_of[owner], holder.ends, changed = nil, now, true
    local whose, ticket = match(owner, '^(%x+)%.(%d+)$')
    if whose then messages[#messages + 1] = { whose = whose, ticket = ticket } end
  end
  reply[slot] = answer
end
reply[FIELDS + #ARGV - 2] = nil

local count = 0
for n = 1, #holders do
  local holder = holders[n]
  holders[n] = nil
  if holder.ends > now then count, holders[count + 1] = count + 1, holder end
end

-- Grant the lock to the head of the queue for as long as the head fits. Holders are all of a kind.
local head = 1
while queue[head] and not foreign and (count == 0 or holders[1].mode ~= 'x') do
  local entry = queue[head]
  local ends, mode, lease, owner, card = match(entry.line, '^%d+ (%d+) (%S+) (%d+) %d+ (%S+) (.*)')
  if count > 0 then
    local permits, readers = tonumber(match(mode, '^p(%d+)')), holders[1].mode == 's'
    if not (readers and mode == 's' or not readers and permits and count < permits) then break end
  end
  if counter_key then
    token, count = token + 1, count + 1
    if entry.slot then
      reply[entry.slot], ends = token, now + lease
    else
      -- Its client may be dead, so the lease is no longer than the entry would have lived.
      ends = math.min(tonumber(ends), now + lease)
      messages[#messages + 1] = { whose = entry.whose, ticket = match(owner, '%d+$'), token = token, arrived = entry.arrived }
    end
    holders[count] = { since = format('%.0f', now_us), ends = ends, mode = mode, owner = owner, card = card }
  else
    reply[entry.slot] = LATER
  end
  head = head + 1
end

-- What stays in the queue. The first rival of a client is `first`, or else `second`.
local lines, waiting, blocked, first, second = {}, 0, false, nil, nil
for n = head, #queue do
  local entry = queue[n]
  blocked = blocked or entry.slot
  if entry.waiters > 0 then
    lines[#lines + 1], waiting, first = entry.line, waiting + entry.waiters, first or entry
    second = second or entry.whose ~= first.whose and entry
  end
end
local new_queue = table.concat(lines, '\n')
local function rival_arrival(whose)
  local rival = first and (first.whose ~= whose and first or second)
  return rival and rival.arrived or now_us
end

-- An exclusive holder's line says whether anyone waits, so that quick.lua need not look.
local wanted = (new_queue ~= '' or not queue_key) and ' 1 ' or ' 0 '
local first_end, last_end = math.huge, now
for n = 1, count do
  local holder = holders[n]
  first_end, last_end = math.min(first_end, holder.ends), max(last_end, holder.ends)
  lines[n] = 'bl1 ' .. holder.since .. (holder.mode == 'x' and wanted or format(' %.0f ', holder.ends))
    .. holder.mode .. ' ' .. holder.owner .. ' ' .. holder.card
end
local new_value = count == 1 and lines[1] or table.concat(lines, '\n', 1, count)

-- Write. A failed script keeps its earlier writes, so the counter precedes the grant. A script
-- that starts with PEXPIRE may go on when memory is full, which keeps all but new grants working.
local granted = token > floor
local requeued = queue_key and new_queue ~= '' and new_queue ~= stored[2]
if requeued and not (changed or granted) then call('PEXPIRE', queue_key, QUEUE_LIFE) end
if count > 0 and (changed or granted or new_queue ~= '' and new_value ~= value) then
  local lease = format('%.0f', last_end - now)
  if changed then call('PEXPIRE', lock, lease) end
  if granted then call('SET', counter_key, format('%.0f', token)) end
  if granted or new_value ~= value then call('SET', lock, new_value, 'PX', lease) end
end
if requeued then call('SET', queue_key, new_queue, 'PX', QUEUE_LIFE) end
if count == 0 and not foreign and left ~= -2 then call('DEL', lock) end
if new_queue == '' and stored[2] then call('DEL', queue_key) end
for n = 1, #messages do
  local message = messages[n]
  local offer = message.token
    and format(' %.0f %.0f ', message.token, max(rival_arrival(message.whose) - message.arrived, 0))
  redis.pcall('PUBLISH', ARGV[1] .. message.whose, message.ticket .. (offer or ' 0 0 ') .. lock)
end

-- Without the counter, nothing can be said of which grants are earlier.
reply[1] = counter_key and token or 2 ^ 53
reply[2] = max(now_us - rival_arrival(client), 0)
reply[3] = foreign and left or count > 0 and first_end - now or -1
reply[4] = foreign and left or last_end - now
reply[5], reply[6] = waiting, now
if foreign and (looking or blocked) then
  reply[7], reply[8] = 1, value and (looking and value or string.sub(value, 1, 1024))
elseif looking or blocked then
  reply[8] = looking and new_value or lines[1]
end
return reply

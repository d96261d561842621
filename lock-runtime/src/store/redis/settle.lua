-- Applies one client's steps to one lock, then grants the lock to whoever is next and fits.
-- docs/redis-format.md describes what is stored.
--
-- KEYS  the lock, its queue, the token counter. While a Cluster slot migrates, only the lock:
--       then the queue is left alone and nothing is granted.
-- ARGV  the channel prefix, the client, its "pid host", and a string for each step.
local DONE, BLOCKED, GONE, LATER = 0, -1, -2, -3
local QUEUE_LIFE, FOREVER = 2000, 2 ^ 40
local format, match = string.format, string.match
local lock, queue_key, counter_key = KEYS[1], KEYS[2], KEYS[3]
local client, process = ARGV[2], ARGV[3]

local time = redis.call('TIME')
local now_us = time[1] * 1000000 + time[2]
local now = math.floor(now_us / 1000)
local stored = redis.call('MGET', unpack(KEYS))
local value, left = stored[1], redis.call('PTTL', lock)
local floor = math.max(tonumber(stored[3]) or 0, now_us - 1)
local token = floor

-- Read the holders. Anything that is not in our format is one foreign, exclusive holder.
local holders, holder_of, foreign = {}, {}, false
local function add_holder(holder)
  holders[#holders + 1] = holder
  holder_of[holder.owner] = holder
end
if value and match(value, '^bl1 %d+ %d+ %S+ %S+ ') then
  for since, ends, mode, owner, card in string.gmatch(value, 'bl1 (%d+) (%d+) (%S+) (%S+) ([^\n]*)') do
    ends = mode == 'x' and now + (left < 0 and FOREVER or left) or tonumber(ends)
    if ends > now then
      add_holder({ since = tonumber(since), ends = ends, mode = mode, owner = owner, card = card })
    end
  end
elseif left ~= -2 then
  foreign = true
end

local queue = {}
for arrived, ends, mode, lease, waiters, owner, card in
  string.gmatch(stored[2] or '', '(%d+) (%d+) (%S+) (%d+) (%d+) (%S+) ([^\n]*)')
do
  if tonumber(ends) > now then
    queue[#queue + 1] = {
      arrived = tonumber(arrived), ends = tonumber(ends), mode = mode, lease = tonumber(lease),
      waiters = tonumber(waiters), owner = owner, card = card,
    }
  end
end

local function queue_place(owner)
  for place, entry in ipairs(queue) do
    if entry.owner == owner then return place end
  end
end

-- Apply the steps.
local reply, messages = { 0, 0, 0, 0, 0, 0, 0, '' }, {}
local FIELDS = #reply
local changed, looking = false, false
local verbs = {}

function verbs.acquire(step, slot)
  local ticket, mode, lease, age, waiters, desc = match(step, '^(%S+) (%S+) (%d+) (%d+) (%d+) (.*)')
  local owner = client .. '.' .. ticket
  local holder = holder_of[owner]
  if holder then
    if not counter_key then return LATER end
    holder.ends, token, changed = math.max(holder.ends, now + lease), token + 1, true
    return token
  end
  local entry = {
    arrived = now_us - age, ends = now + QUEUE_LIFE, mode = mode, lease = tonumber(lease),
    waiters = tonumber(waiters), owner = owner, card = process .. ' ' .. desc, slot = slot,
  }
  local place = queue_place(owner)
  if place then
    entry.arrived = queue[place].arrived
    queue[place] = entry
  else
    place = #queue + 1
    while place > 1 and queue[place - 1].arrived > entry.arrived do place = place - 1 end
    table.insert(queue, place, entry)
  end
  return BLOCKED
end

function verbs.renew(step)
  local ticket, lease, renamed, desc = match(step, '^(%S+) (%d+)( ?)(.*)')
  local holder = holder_of[client .. '.' .. ticket]
  if not holder then return GONE end
  holder.ends, changed = math.max(holder.ends, now + lease), true
  if renamed == '' then return DONE end
  holder.card, holder.since = process .. ' ' .. desc, now_us
  if not counter_key then return DONE end
  token = token + 1
  return token
end

function verbs.release(step)
  local ticket, keep = match(step, '^(%S+) (%d+)')
  local owner = client .. '.' .. ticket
  local holder = holder_of[owner]
  if not holder then
    local place = queue_place(owner)
    if place then table.remove(queue, place) end
    return GONE
  end
  -- Under a new name, no late step can find what min_hold leaves behind.
  holder_of[owner], holder.owner, holder.ends, changed = nil, owner .. '+', now + keep, true
  return DONE
end

function verbs.evict(step)
  local since, owner = match(step, '^(%d+) (.*)')
  local holder = holder_of[owner]
  if not holder or holder.since ~= tonumber(since) then return GONE end
  holder_of[owner], holder.ends, changed = nil, now, true
  local whose, ticket = match(owner, '^(%x+)%.(%x+)$')
  if whose then messages[#messages + 1] = { whose, ticket } end
  return DONE
end

function verbs.evict_foreign(expected)
  if not foreign or value ~= expected then return GONE end
  foreign, changed = false, true
  return DONE
end

function verbs.look()
  looking = true
  return DONE
end

for index = 4, #ARGV do
  local verb, step = match(ARGV[index], '^(%S+) (.*)')
  local slot = FIELDS + index - 3
  reply[slot] = verbs[verb](step, slot)
end

local remaining = {}
for _, holder in ipairs(holders) do
  if holder.ends > now then remaining[#remaining + 1] = holder end
end
holders = remaining

-- Grant the lock to the head of the queue for as long as the head fits. Holders are all of a kind.
local function fits(mode)
  if foreign then return false end
  if #holders == 0 then return true end
  if mode == 's' then return holders[1].mode == 's' end
  local permits = match(mode, '^p(%d+)')
  return permits and match(holders[1].mode, '^p') and #holders < tonumber(permits)
end

local offers = {}
while queue[1] and fits(queue[1].mode) do
  local entry = table.remove(queue, 1)
  if counter_key then
    token = token + 1
    if entry.slot then
      reply[entry.slot], entry.ends = token, now + entry.lease
    else
      -- Its client may be dead, so the lease is no longer than the entry would have lived.
      entry.token, entry.ends = token, math.min(entry.ends, now + entry.lease)
      offers[#offers + 1] = entry
    end
    entry.since = now_us
    add_holder(entry)
  else
    reply[entry.slot] = LATER
  end
end

local queue_lines, waiting, blocked = {}, 0, false
for _, entry in ipairs(queue) do
  blocked = blocked or entry.slot
  if entry.waiters > 0 then
    waiting = waiting + entry.waiters
    queue_lines[#queue_lines + 1] = format('%.0f %.0f %s %.0f %.0f ', entry.arrived, entry.ends, entry.mode,
      entry.lease, entry.waiters) .. entry.owner .. ' ' .. entry.card
  end
end

local function first_rival(whose)
  for _, entry in ipairs(queue) do
    if entry.waiters > 0 and match(entry.owner, '^%x+') ~= whose then return entry.arrived end
  end
  return now_us
end

for _, entry in ipairs(offers) do
  local whose, ticket = match(entry.owner, '^(%x+)%.(%x+)')
  local lead = math.max(first_rival(whose) - entry.arrived, 0)
  messages[#messages + 1] = { whose, format('%s %.0f %.0f', ticket, entry.token, lead) }
end

local holder_lines, first_end, last_end = {}, math.huge, now
for index, holder in ipairs(holders) do
  first_end, last_end = math.min(first_end, holder.ends), math.max(last_end, holder.ends)
  holder_lines[index] = format('bl1 %.0f %.0f %s ', holder.since, holder.mode == 'x' and 0 or holder.ends,
    holder.mode) .. holder.owner .. ' ' .. holder.card
end

-- Write. A failed script keeps its earlier writes, so the counter precedes the grant. A script
-- that starts with PEXPIRE may go on when memory is full, which keeps release and renewal working.
local new_value, new_queue = table.concat(holder_lines, '\n'), table.concat(queue_lines, '\n')
local lease = format('%.0f', last_end - now)
local granted = token > floor
if changed and #holders > 0 and left ~= -2 then redis.call('PEXPIRE', lock, lease) end
if granted then redis.call('SET', counter_key, format('%.0f', token)) end
if #holders > 0 and (changed and new_value ~= value or granted) then
  redis.call('SET', lock, new_value, 'PX', lease)
end
if queue_key and new_queue ~= '' and new_queue ~= stored[2] then
  redis.call('SET', queue_key, new_queue, 'PX', format('%.0f', QUEUE_LIFE))
end
if #holders == 0 and not foreign and left ~= -2 then redis.call('DEL', lock) end
if new_queue == '' and stored[2] then redis.call('DEL', queue_key) end
for _, message in ipairs(messages) do
  redis.pcall('PUBLISH', ARGV[1] .. message[1], message[2])
end

-- Without the counter, nothing can be said of which grants are earlier.
reply[1] = counter_key and token or 2 ^ 53
reply[2] = math.max(now_us - first_rival(client), 0)
reply[3] = foreign and left or #holders > 0 and first_end - now or -1
reply[4] = foreign and left or last_end - now
reply[5], reply[6] = waiting, now
if foreign and (looking or blocked) then
  reply[7], reply[8] = 1, value and (looking and value or string.sub(value, 1, 1024))
elseif looking or blocked then
  reply[8] = looking and new_value or holder_lines[1]
end
return reply

-- Read the queue: all of its front, and of its back only what a step names or what comes next.
-- An entry's `slot` is where its answer goes, if a step of this call asks for it.
local ENTRY = '((%d+) (%d+) %S+ %d+ (%d+) (%x+)%.(%d+)[^\n]*)'
local queue, entry_of = { nil, nil, nil, nil }, {}

local function new_entry(line, arrived, ends, waiters, whose, ticket)
  return { line = line, arrived = arrived + 0, ends = ends + 0, waiters = waiters + 0, whose = whose,
    ticket = ticket, slot = false }
end

local function is_ahead(entry, other)
  if entry.arrived ~= other.arrived then return entry.arrived < other.arrived end
  return entry.whose .. entry.ticket < other.whose .. other.ticket
end

if stored[2] then
  for line, arrived, ends, waiters, whose, ticket in string.gmatch(stored[2], ENTRY) do
    local entry = new_entry(line, arrived, ends, waiters, whose, ticket)
    if entry.ends > now then
      queue[#queue + 1] = entry
      if whose == client then entry_of[ticket] = entry end
    end
  end
end

-- Each step adds at most one entry, so without a crowd `open_back` is never needed.
local has_back = back_key and call('PTTL', back_key) ~= -2
local may_overflow = #queue + #ARGV - 3 > FRONT
local open_back = (has_back or may_overflow) and function()
  local roster = open_roster(back_key, now)
  local total, dead, untidy = roster.total() or 0, roster.prune()
  local back, first = { waiters = total, untidy = untidy, lines = roster.lines }, nil
  for n = 1, #dead do back.waiters = back.waiters - select(4, match(dead[n], ENTRY)) end

  local function remove(entry)
    roster.remove(entry.whose .. '.' .. entry.ticket, entry.line)
    back.waiters, first = back.waiters - entry.waiters, nil
    return entry
  end

  -- Its first entry, dead or alive, or false.
  function back.first()
    if first == nil then
      local line = roster.lines(1)[1]
      first = line ~= nil and new_entry(match(line, ENTRY))
    end
    return first
  end

  -- Takes an owner's entry out, and returns it if it lives.
  function back.take(owner)
    local line = roster.find(owner)
    local entry = line and remove(new_entry(match(line, ENTRY)))
    return entry and entry.ends > now and entry or nil
  end

  -- Moves its first entry to queue[n] if that is its turn. False if a dead one hides who is next.
  function back.pull(n)
    local entry = back.first()
    if not entry or queue[n] and is_ahead(queue[n], entry) then return true end
    if entry.ends > now then table.insert(queue, n, remove(entry)) end
    return entry.ends > now
  end

  function back.save(entries)
    for _, entry in ipairs(entries) do
      roster.add(entry.whose .. '.' .. entry.ticket, entry.line, entry.arrived, entry.ends)
      back.waiters = back.waiters + entry.waiters
      if first == false or first and is_ahead(entry, first) then first = entry end
    end
    if not back.first() then return call('DEL', back_key) end
    if back.waiters ~= total then roster.set_total(back.waiters) end
    if entries[1] then call('PEXPIRE', back_key, QUEUE_LIFE) end
  end

  return back
end

local back = has_back and open_back()

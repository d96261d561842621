-- Reads the queue: all of its front, and of its back only what a step names or what comes next.
local ENTRY = '((%d+) (%d+) %S+ %d+ (%d+) (%x+)%.(%d+)[^\n]*)'

-- An entry's `slot` is where its answer goes, if a step of this call asks for it.
local function new_entry(line, arrived, ends, waiters, whose, ticket)
  return { line = line, arrived = arrived + 0, ends = ends + 0, waiters = waiters + 0, whose = whose,
    ticket = ticket, slot = false }
end

local function is_ahead(entry, other)
  if entry.arrived ~= other.arrived then return entry.arrived < other.arrived end
  return entry.whose .. entry.ticket < other.whose .. other.ticket
end

-- The back, which gives its entries up to `entries`.
local function open_back(entries)
  local roster = open_roster(back_key, now)
  local total, dead, untidy = roster.total() or 0, roster.prune()
  local back, first = { waiters = total, untidy = untidy }, nil
  for n = 1, #dead do back.waiters = back.waiters - select(4, match(dead[n], ENTRY)) end

  -- A heartbeat moves an entry's score, and leaves its line as it was.
  local function read(line)
    local entry = new_entry(match(line, ENTRY))
    local ends = roster.end_of(entry.whose .. '.' .. entry.ticket)
    if ends ~= entry.ends then entry.line = string.gsub(line, ' %d+', format(' %.0f', ends), 1) end
    entry.stored, entry.ends = line, ends
    return entry
  end

  local function remove(entry)
    roster.remove(entry.whose .. '.' .. entry.ticket, entry.stored or entry.line)
    back.waiters, first = back.waiters - entry.waiters, nil
    return entry
  end

  function back.lines(count)
    local lines = roster.lines(count)
    for n = 1, #lines do lines[n] = read(lines[n]).line end
    return lines
  end

  -- Its first entry, dead or alive, or false.
  function back.first()
    if first == nil then
      local line = roster.lines(1)[1]
      first = line ~= nil and read(line)
    end
    return first
  end

  -- Takes an owner's entry out, and returns it if it lives.
  function back.take(owner)
    local line = roster.find(owner)
    local entry = line and remove(read(line))
    return entry and entry.ends > now and entry or nil
  end

  -- Moves its first entry to entries[n] if that is its turn. False if a dead one hides who is next.
  function back.pull(n)
    local entry = back.first()
    if not entry or entries[n] and is_ahead(entries[n], entry) then return true end
    if entry.ends > now then table.insert(entries, n, remove(entry)) end
    return entry.ends > now
  end

  function back.save(overflow)
    for _, entry in ipairs(overflow) do
      roster.add(entry.whose .. '.' .. entry.ticket, entry.line, entry.arrived, entry.ends)
      back.waiters = back.waiters + entry.waiters
      if first == false or first and is_ahead(entry, first) then first = entry end
    end
    if not back.first() then return call('DEL', back_key) end
    if back.waiters ~= total then roster.set_total(back.waiters) end
    if overflow[1] then call('PEXPIRE', back_key, QUEUE_LIFE) end
  end

  return back
end

-- Returns the queue: its `stored` front, the living `entries` of that, the client's own by ticket
-- in `entry_of`, and its `back` if it has one.
local function read_queue(stored, has_back)
  local entries, entry_of = { nil, nil, nil, nil }, {}
  for line, arrived, ends, waiters, whose, ticket in string.gmatch(stored or '', ENTRY) do
    local entry = new_entry(line, arrived, ends, waiters, whose, ticket)
    if entry.ends > now then
      entries[#entries + 1] = entry
      if whose == client then entry_of[ticket] = entry end
    end
  end
  return { stored = stored, entries = entries, entry_of = entry_of, back = has_back and open_back(entries) }
end

local function leave_queue(queue, ticket)
  local entries, entry = queue.entries, queue.entry_of[ticket]
  for n = entry and #entries or 0, 1, -1 do
    if entries[n] == entry then table.remove(entries, n) end
  end
  if queue.back and not entry then queue.back.take(client .. '.' .. ticket) end
  queue.entry_of[ticket] = nil
end

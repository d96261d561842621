-- A roster is a sorted set of lines that finds one by its owner, its place or its end in
-- logarithmic time. A large group of holders is one, and so is the back of a queue.
--
--   score    member
--   -ends    @<owner>
--   total    ~bl2
--   place    <owner>
--   place    <owner> <line>     which sorts straight after <owner>
local function open_roster(key, now)
  local call, format, match = redis.call, string.format, string.match
  -- A place is a time in microseconds, so it is above FIRST_PLACE, and a total is below. To prune
  -- PRUNED lines takes a millisecond or so.
  local MARKER, FIRST_PLACE, PRUNED = '~bl2', '1e14', 128
  local roster, minus_now = {}, format('%.0f', -now)
  local function at_rank(rank)
    rank = format('%d', rank)
    return unpack(call('ZRANGE', key, rank, rank, 'WITHSCORES'))
  end

  -- ZRANGE takes scores only from Redis 6.2 on, so ZCOUNT turns them into ranks.
  local function from_rank(rank, count)
    return call('ZRANGE', key, format('%d', rank), format('%d', rank + count - 1))
  end

  -- Nil if the key holds no roster.
  function roster.total()
    local total = redis.pcall('ZSCORE', key, MARKER)
    if type(total) ~= 'table' then return tonumber(total) end
    return not match(total.err, 'WRONGTYPE') and call('ZSCORE', key, MARKER) or nil
  end

  function roster.set_total(total)
    call('ZADD', key, format('%.0f', total), MARKER)
  end

  -- An owner's line and place.
  function roster.find(owner)
    local rank = call('ZRANK', key, owner)
    if not rank then return nil end
    local member, place = at_rank(rank + 1)
    return string.sub(member, #owner + 2), tonumber(place)
  end

  function roster.end_of(owner)
    return -call('ZSCORE', key, '@' .. owner)
  end

  function roster.add(owner, line, place, ends)
    place = format('%.0f', place)
    call('ZADD', key, format('%.0f', -ends), '@' .. owner, place, owner, place, owner .. ' ' .. line)
  end

  function roster.remove(owner, line)
    call('ZREM', key, '@' .. owner, owner, owner .. ' ' .. line)
  end

  -- Removes an owner's line, if it has one, and returns it.
  function roster.take(owner)
    local line = roster.find(owner)
    if line then roster.remove(owner, line) end
    return line
  end

  -- Up to `count` lines, dead or alive, and the owner of the last. `after` is a place.
  function roster.lines(count, after)
    local members = from_rank(call('ZCOUNT', key, '-inf', after or FIRST_PLACE), 2 * count)
    local lines = {}
    for n = 2, #members, 2 do lines[n / 2] = string.sub(members[n], #members[n - 1] + 2) end
    return lines, members[#members - 1]
  end

  function roster.count_living()
    return call('ZCOUNT', key, '-inf', '(' .. minus_now)
  end

  -- The end and the owner of the line that is the nth to last longest.
  function roster.nth_longest(n)
    local member, score = at_rank(n - 1)
    return -score, string.sub(member, 2)
  end

  -- Removes some dead lines. Returns them, and whether there may be more.
  function roster.prune()
    local count = math.min(call('ZCOUNT', key, minus_now, '(0'), PRUNED)
    local dead = count > 0 and from_rank(roster.count_living(), count) or {}
    for n = 1, #dead do dead[n] = roster.take(string.sub(dead[n], 2)) end
    return dead, count == PRUNED
  end

  return roster
end

-- Runs before a script, to give it the test's clock and to collect what it publishes.
local real = redis
local clock = tonumber(real.call('GET', 'clock'))
local expiries = real.call('HGETALL', 'ends')
for i = 1, #expiries, 2 do
  if tonumber(expiries[i + 1]) <= clock then real.call('DEL', expiries[i]); real.call('HDEL', 'ends', expiries[i]) end
end
local function faked(run, command, ...)
  local args = { ... }
  local function expire(span) real.call('HSET', 'ends', args[1], string.format('%.0f', clock + span)) end
  if command == 'TIME' then return { tostring(math.floor(clock / 1000)), tostring(clock % 1000 * 1000) } end
  if command == 'PUBLISH' then return real.call('RPUSH', 'published', args[1], args[2]) end
  if command == 'PEXPIRE' then
    local exists = real.call('EXISTS', args[1])
    if exists == 1 then expire(args[2]) end
    return exists
  end
  if command == 'PTTL' then
    return real.call('EXISTS', args[1]) == 0 and -2 or real.call('HGET', 'ends', args[1]) - clock
  end
  if command == 'DEL' or command == 'UNLINK' then real.call('HDEL', 'ends', ...) end
  if command == 'SET' and args[#args - 1] == 'PX' then
    local done = real.call('SET', unpack(args, 1, #args - 2))
    if done then expire(args[#args]) end
    return done
  end
  return run(command, ...)
end
local redis = {
  call = function(...) return faked(real.call, ...) end,
  pcall = function(...) return faked(real.pcall, ...) end,
}

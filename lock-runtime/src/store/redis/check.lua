-- Names the commands that the scripts need and this user may not run. It changes nothing.
--
-- KEYS  a key that does not exist.
-- ARGV  the commands, in lower case.
local key, missing = KEYS[1], {}
local harmless = {
  time = {}, set = { key, '', 'XX' }, pexpire = { key, '1' }, zadd = { key, 'XX', '0', '' }, zrem = { key, '' },
  zrank = { key, '' }, zscore = { key, '' }, zrange = { key, '0', '0' }, zcount = { key, '0', '0' },
}
for _, command in ipairs(ARGV) do
  local result = redis.pcall(command, unpack(harmless[command] or { key }))
  local text = type(result) == 'table' and result.err or ''
  -- Other errors, such as those of full memory or a replica, come after the ACL has had its say.
  for _, refusal in ipairs({ 'user executing', 'ACL failure', 'NOPERM', 'Unknown' }) do
    if string.find(text, refusal, 1, true) then
      missing[#missing + 1] = '+' .. command
      break
    end
  end
end
if missing[1] then
  return redis.error_reply('NOPERM the lock needs commands that this user lacks: ' .. table.concat(missing, ' '))
end
return 0

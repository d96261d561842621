-- The first `bytes` of a foreign string, or nothing if MGET must read the key. MGET copies a whole
-- value into Lua, which takes long for a huge one. `left` is the key's PTTL: ordinary leases are
-- spared the extra command, and a foreign value that is as short-lived will soon be gone. A minute is
-- twice the default `ttl`.
local function start_of_foreign(key, left, bytes)
  if left ~= -1 and left <= 60000 then return nil end
  -- GETRANGE is not in the least ACL, and a refusal is logged. Only Redis 7 can be asked first, so
  -- other servers get it only for a key that never expires, which cannot be ours.
  local is_known, is_allowed = pcall(redis.acl_check_cmd, 'GETRANGE', key, '0', '0')
  if is_known and not is_allowed or not is_known and left ~= -1 then return nil end
  local start = redis.pcall('GETRANGE', key, '0', tostring(bytes - 1))
  return type(start) == 'string' and string.sub(start, 1, 4) ~= 'bl1 ' and start or nil
end

-- A section of INFO. False if this user may not ask, and nil if a script cannot.
local function info(section)
  -- A refusal would be logged. Only Redis 7 can be asked first.
  local is_known, is_allowed = pcall(redis.acl_check_cmd, 'INFO', section)
  if is_known and not is_allowed then return false end
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and text or nil
end

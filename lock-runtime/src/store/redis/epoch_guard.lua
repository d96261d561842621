-- Whether the server is no longer in the epoch that the caller knows of, so that the caller cannot
-- know of a grace. The script then returns STALE, having done nothing.
--
-- ARGV  first the epoch's key, and when that epoch began. Both are empty if there is nothing to compare.
--
-- On a Cluster the key is in another slot of the same node, and so cannot be declared.
local STALE = 'stale'
local function is_stale()
  if ARGV[2] == '' then return false end
  return string.sub(redis.pcall('MGET', ARGV[1])[1] or '', 1, #ARGV[2]) ~= ARGV[2]
end

-- What the settle, memo and reserve scripts share.
local DONE, BLOCKED, GONE, LATER = 0, -1, -2, -3
local call, format, match, max, tonumber = redis.call, string.format, string.match, math.max, tonumber

local time = call('TIME')
local now_us = time[1] * 1000000 + time[2]
local now = math.floor(now_us / 1000)

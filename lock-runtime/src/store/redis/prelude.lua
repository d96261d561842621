-- What the settle, stay and value scripts share. Of the other answers, a positive one is a token, and a
-- negative one a stamp that the step should have named.
local DONE, BLOCKED, GONE, LATER, GRACE = 0, -1, -2, -3, -4
-- QUEUE_LIFE of store/mod.rs, in milliseconds; and how much of a foreign value is shown and compared,
-- which is far more than another library's token takes.
local QUEUE_LIFE, FOREIGN_BYTES = '2000', 1024
local call, format, match, max, tonumber = redis.call, string.format, string.match, math.max, tonumber

local time = call('TIME')
local now_us = time[1] * 1000000 + time[2]
local now = math.floor(now_us / 1000)

-- Applies one client's steps to one lock, then grants the lock to whoever is next and fits.
-- The files of this folder are one script, in the order that call/script.rs gives. After the reads
-- and the short way for a hand-over, each defines a function, and main.lua calls them.
-- docs/redis-format.md describes what is stored.
--
-- KEYS  the lock, the front of its queue, the token counter, the back of its queue, and a key
--       that never exists, so that a migrating Cluster slot refuses the call. It then comes again
--       with only the lock: the queue is left alone and nothing is granted.
-- ARGV  the channel prefix, the client, its "pid host ", and a string for each step.
--
-- Every hand-over runs this, and Lua's time goes on making strings, tables and closures. So a
-- line is taken apart only as far as is needed, and what serves a crowd is made only for one.
-- `digits + 0` spares a call of tonumber, and `{ nil, nil }` a table's growth.
--
-- The functions share only these locals and the prelude's, and none of them ever changes.
local FOREVER, FIELDS = 2 ^ 40, 8
-- The most entries of format 2 and later in the front, and the most holders in a string.
local FRONT, SMALL_GROUP = 8, 16
-- The most entries that one call hands the lock to, and the most that it shows.
local OFFERS, PAGE = 128, 256
-- The lengths that tell a later client from one of format 1.
local NEW_TICKET, NEW_OWNER = 19, 36
-- How soon a waiter that could not be queued asks again, and how long the lock is kept for it.
local UNQUEUED_RETRY, UNQUEUED_LIFE = 100, 300
-- The owners of a reservation that is not resumed, and of a lock that is kept for such waiters.
local NOBODY, PLACEHOLDER = '0000000000000000.1000000000000000000', '0000000000000000.1000000000000000000+'

local lock_key, front_key, counter_key, back_key, absent_key = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local client, process, now_text = ARGV[2], ARGV[3], format('%s%06d', time[1], time[2])

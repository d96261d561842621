-- From here on each file defines a function, and main.lua calls them. They share only these locals
-- and the earlier ones, none of which ever changes.
--
-- Every hand-over runs this, and Lua's time goes on making strings, tables and closures. So a
-- line is taken apart only as far as is needed, and a roster is opened only where there is one.
-- `digits + 0` spares a call of tonumber, and `{ nil, nil }` a table's growth.

-- The lease of a key with no expiry, 35 years; and how many fields of the reply precede the answers.
local FOREVER, FIELDS = 2 ^ 40, 8
-- The most entries of format 2 and later in the front, and the most holders in a string. Every call
-- reads all of both, so they are short. Format 2 set them.
local FRONT, SMALL_GROUP = 8, 16
-- The most entries that one call hands the lock to, which keeps it to a millisecond or so; and the
-- most that it shows, which is QUEUE_SHOWN in store/mod.rs.
local OFFERS, PAGE = 128, 256
-- More lines than a roster ever has.
local EVERY_LINE = 2 ^ 28
-- The digits of a ticket of format 2 and later, and the length of an owner that has one.
local NEW_TICKET, NEW_OWNER = 19, 36
-- How soon a waiter that could not be queued asks again, and how long the lock is kept for it.
-- memory/settlement.rs says why.
local UNQUEUED_RETRY, UNQUEUED_LIFE = 100, 300
-- The owners of a reservation that is not resumed, and of a lock that is kept for such waiters.
local NOBODY, PLACEHOLDER = '0000000000000000.1000000000000000000', '0000000000000000.1000000000000000000+'

local lock_key, front_key, counter_key, back_key, absent_key = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local channel_prefix, grace_ends, holds = ARGV[3], tonumber(ARGV[7]) or 0, ARGV[8]
local now_text, in_grace = format('%s%06d', time[1], time[2]), now < grace_ends
-- The answer to a step that needs a token, if there is none to be had.
local no_token = in_grace and GRACE or not counter_key and LATER

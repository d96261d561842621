-- Applies one of a reservation's steps to an exclusive holder, and changes nothing else.
--
-- step  its `verb` and `owner`, the text after them as `rest`, the caller's `process`, the time as
--       `now_us`, the `token` to grant, and the answer `no_token` if that cannot be had.
-- Returns the answer, and whether the holder must be written.
local function apply_to_reservation(holder, step)
  local DONE, BLOCKED, GONE = 0, -1, -2
  local NOBODY = '0000000000000000.1000000000000000000'
  local verb, is_own, now = step.verb, holder.owner == step.owner, math.floor(step.now_us / 1000)
  local proof, stamp, span, new_desc = string.match(step.rest, '^(%S+) (%d+) (%d+)(.*)')
  local its_proof, desc = string.match(holder.card, '^%d+ [^ \t]*\t?(%x*)( .*)')

  -- A detach raises the stamp by at least this. memory/reservation.rs says why.
  local MOVE = 64
  local has_moved = tonumber(holder.since) >= stamp + MOVE

  local function move_to(owner, ends, after)
    holder.owner, holder.ends, holder.lease_ends = owner, ends, nil
    holder.since = string.format('%.0f', math.max(step.now_us, (after or holder.since) + 1))
    holder.card = string.sub(step.process, 1, -2) .. '\t' .. proof .. (new_desc ~= '' and new_desc or desc)
  end

  if not string.find(' detach revoke prove resume give_back extend cancel ', ' ' .. verb .. ' ', 1, true) then
    error('unknown step ' .. verb)
  elseif verb == 'give_back' and is_own and holder.lease_ends and holder.reservation_ends > now then
    proof = its_proof
    move_to(NOBODY, holder.reservation_ends)
  elseif verb == 'give_back' and is_own then
    holder.ends, holder.lease_ends = now, nil
  elseif holder.mode ~= 'x' then
    return GONE
  elseif verb == 'detach' and is_own then
    if tonumber(holder.since) > tonumber(stamp) then return -holder.since end
    move_to(NOBODY, now + span, stamp + MOVE - 1)
  elseif its_proof ~= proof then
    return GONE
  elseif verb == 'detach' then
    -- Unless its lease has run out, it has run before. Writing again gives WAIT something to wait for.
    local ends = holder.lease_ends and holder.reservation_ends or holder.ends
    if not has_moved or ends < math.floor(stamp / 1000) + span then return GONE end
  elseif verb == 'revoke' then
    if not (is_own or holder.owner == NOBODY and not has_moved) then return GONE end
    holder.ends, holder.lease_ends = now, nil
  elseif verb == 'give_back' then
    if holder.owner == NOBODY and holder.since == stamp then holder.since = string.format('%.0f', stamp + 1) end
  elseif verb == 'resume' and is_own then
    if step.no_token then return step.no_token end
    holder.ends, holder.lease_ends = math.max(holder.ends, now + span), math.max(holder.lease_ends, now + span)
    return step.token, true
  elseif holder.owner ~= NOBODY then
    return BLOCKED
  elseif verb == 'prove' or holder.since ~= stamp then
    return -holder.since
  elseif verb == 'extend' then
    holder.ends = math.max(holder.ends, now + span)
  elseif verb == 'resume' then
    if step.no_token then return step.no_token end
    holder.reservation_ends = holder.ends
    move_to(step.owner, math.max(holder.ends, now + span))
    holder.lease_ends = now + span
    return step.token, true
  elseif verb == 'cancel' then
    holder.ends = now
  end
  return DONE, true
end

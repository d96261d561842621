//! The text that the scripts store, take and publish.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use crate::model::{Holder, HolderFacts, Identity, Mode, Owner, Text, TicketNumber, Waiter};
use crate::store::{Hold, News, Offer, Push, QUEUE_SHOWN, ReservationStep, Step, Token};

/// Added to a ticket's number in Redis. The 19 digits tell the scripts that its client knows
/// format 2. The sum wraps, so a ticket of format 1 that is read is written back as it was.
const FORMAT_2: u64 = 10_u64.pow(18);

fn stored(ticket: TicketNumber) -> u64 {
    ticket.0.wrapping_add(FORMAT_2)
}

/// A client as the scripts name it.
pub(super) struct Signature {
    pub client: String,
    /// "pid host ", which a description completes.
    pub process: String,
}

impl Signature {
    pub fn new(identity: &Identity) -> Self {
        let host = identity.host.replace(char::is_whitespace, "_");
        Self {
            client: format!("{:016x}", identity.client),
            process: format!("{} {host} ", identity.pid),
        }
    }

    pub fn owner(&self, ticket: TicketNumber) -> String {
        format!("{}.{}", self.client, stored(ticket))
    }
}

/// What follows the time in the line of an exclusive holder that nobody waits for.
pub(super) fn write_mark(client: &str, ticket: TicketNumber, out: &mut Vec<u8>) {
    for piece in [" 0 x ", client, ".", itoa::Buffer::new().format(stored(ticket)), " "] {
        out.extend_from_slice(piece.as_bytes());
    }
}

/// Rounded up, since a lease may be longer than was asked but never shorter.
pub(super) fn millis(duration: Duration) -> u64 {
    duration.as_secs() * 1000 + u64::from(duration.subsec_nanos().div_ceil(1_000_000))
}

/// Holders are stored one to a line, so a description must not break its line.
pub(super) fn write_desc(desc: &str, out: &mut Vec<u8>) {
    if !desc.bytes().fold(false, |special, byte| special | matches!(byte, b'\n' | b'\\')) {
        return out.extend_from_slice(desc.as_bytes());
    }
    for byte in desc.bytes() {
        match byte {
            b'\n' => out.extend_from_slice(br"\n"),
            b'\\' => out.extend_from_slice(br"\\"),
            _ => out.push(byte),
        }
    }
}

fn read_desc(stored: &str) -> String {
    let pieces: Vec<_> = stored.split(r"\\").map(|piece| piece.replace(r"\n", "\n")).collect();
    pieces.join(r"\")
}

fn write_mode(mode: Mode, out: &mut Vec<u8>) -> std::io::Result<()> {
    match mode {
        Mode::Exclusive => write!(out, "x"),
        Mode::Shared => write!(out, "s"),
        Mode::Permits(permits) => write!(out, "p{permits}"),
    }
}

/// A hold as `reclaim.lua` takes it, on a line of its own.
pub(super) fn write_hold(
    hold: &Hold,
    counts_renewals: bool,
    out: &mut Vec<u8>,
) -> std::io::Result<()> {
    let confirmed = if counts_renewals { hold.confirmed } else { hold.token };
    write!(out, "\n{} {} {} ", stored(hold.ticket), hold.token.0, confirmed.0)?;
    write_mode(hold.mode, out)?;
    let (proof, left) =
        hold.reservation.map(|(it, left)| (it.to_string(), left)).unwrap_or_default();
    write!(
        out,
        " {} {proof} {} ",
        millis(hold.lease_left.max(Duration::from_millis(1))),
        millis(left)
    )?;
    write_desc(&hold.desc, out);
    Ok(())
}

/// A step as the settle script takes it.
pub(super) fn write_step(step: &Step, out: &mut Vec<u8>) -> std::io::Result<()> {
    match step {
        Step::Acquire { ticket, mode, lease, age, waiters, desc } => {
            write!(out, "acquire {} ", stored(*ticket))?;
            write_mode(*mode, out)?;
            write!(out, " {} {} {waiters} ", millis(*lease), age.as_micros())?;
            write_desc(desc, out);
        }
        Step::Renew { ticket, lease, desc } => {
            write!(out, "renew {} {}", stored(*ticket), millis(*lease))?;
            if let Some(desc) = desc {
                out.push(b' ');
                write_desc(desc, out);
            }
        }
        Step::Release { ticket, min_hold_left } => {
            write!(out, "release {} {}", stored(*ticket), millis(*min_hold_left))?
        }
        Step::Evict(holder) => {
            let since = holder.0.since.unwrap_or(0);
            match &holder.0.owner {
                Owner::Ticket { client, ticket } => {
                    write!(out, "evict {client:016x}.{} {since}", stored(*ticket))?
                }
                Owner::Kept { client, ticket } => {
                    write!(out, "evict {client:016x}.{}+ {since}", stored(*ticket))?
                }
                Owner::Foreign(value) => out.extend(b"evict_foreign - ".iter().chain(value)),
                Owner::Unknown => out.extend_from_slice(b"evict - 0"),
            }
        }
        Step::Look(None) => out.extend_from_slice(b"look "),
        Step::Look(Some(place)) => write!(out, "look - {}", place.0)?,
        Step::Reservation(reservation) => {
            let ticket = step.ticket().map_or(0, stored);
            write!(out, "reservation {ticket} ")?;
            write_reservation_step(reservation, out)?;
        }
        Step::Check | Step::Value(_) | Step::Stay(_) => unreachable!("it has a script of its own"),
    }
    Ok(())
}

fn write_reservation_step(step: &ReservationStep, out: &mut Vec<u8>) -> std::io::Result<()> {
    let (verb, voucher, span) = match *step {
        ReservationStep::Detach { voucher, span, .. } => ("detach", voucher, span),
        ReservationStep::Revoke { voucher, .. } => ("revoke", voucher, Duration::ZERO),
        ReservationStep::Prove(proof) => ("prove", proof.into(), Duration::ZERO),
        ReservationStep::Resume { voucher, lease, .. } => ("resume", voucher, lease),
        ReservationStep::GiveBack { voucher: None, .. } => return write!(out, "give_back - 0 0"),
        ReservationStep::GiveBack { voucher: Some(it), .. } => ("give_back", it, Duration::ZERO),
        ReservationStep::Extend { voucher, span } => ("extend", voucher, span),
        ReservationStep::Cancel(voucher) => ("cancel", voucher, Duration::ZERO),
    };
    write!(out, "{verb} {} {} {}", voucher.proof, voucher.stamp.0, millis(span))?;
    if let ReservationStep::Detach { desc: Some(desc), .. } = step {
        out.push(b' ');
        write_desc(desc, out);
    }
    Ok(())
}

fn read_ticket(text: &str) -> Option<TicketNumber> {
    text.parse().ok().map(|number: u64| TicketNumber(number.wrapping_sub(FORMAT_2)))
}

fn read_mode(text: &str) -> Option<Mode> {
    Some(match text {
        "x" => Mode::Exclusive,
        "s" => Mode::Shared,
        permits => Mode::Permits(permits.strip_prefix('p')?.parse().ok()?),
    })
}

/// The first living entries among `lines`, which may be in any order.
pub(super) fn read_queue(lines: &str, now: u64) -> Vec<Waiter> {
    let mut entries: Vec<_> = lines.split('\n').filter_map(|line| read_entry(line, now)).collect();
    entries.sort_by_key(|(place, _)| *place);
    entries.into_iter().take(QUEUE_SHOWN).map(|(_, waiter)| waiter).collect()
}

/// An entry, after the arrival and owner that set its place.
fn read_entry(line: &str, now: u64) -> Option<((u64, &str), Waiter)> {
    let fields: Vec<_> = line.splitn(9, ' ').collect();
    let [arrived, ends, mode, _lease, callers, owner, pid, host, desc] = fields[..] else {
        return None;
    };
    let arrived: u64 = arrived.parse().ok()?;
    let waiter = Waiter {
        mode: read_mode(mode)?,
        desc: Text::Shared(read_desc(desc).into()),
        host: host.into(),
        pid: pid.parse().ok()?,
        waited_for: Duration::from_micros(now.saturating_mul(1000).saturating_sub(arrived)),
        callers: callers.parse().ok()?,
    };
    (ends.parse::<u64>().ok()? > now).then_some(((arrived, owner), waiter))
}

/// One line of a lock's value, read at `now` on the server's clock. `None` if it has run out.
pub(super) fn read_holder(
    key: &Arc<str>,
    line: &str,
    now: u64,
    key_expiry: Duration,
) -> Option<Holder> {
    let mut fields = line.strip_prefix("bl1 ")?.splitn(7, ' ');
    let since: u64 = fields.next()?.parse().ok()?;
    let ends: u64 = fields.next()?.parse().ok()?;
    let mode = read_mode(fields.next()?).filter(|mode| *mode == Mode::Exclusive || ends > now)?;
    let (client, ticket) = fields.next()?.split_once('.')?;
    let client = u64::from_str_radix(client, 16).ok()?;
    let owner = match ticket.strip_suffix('+') {
        Some(ticket) => Owner::Kept { client, ticket: read_ticket(ticket)? },
        None => Owner::Ticket { client, ticket: read_ticket(ticket)? },
    };
    let pid = fields.next()?.parse().ok()?;
    // What a reservation adds to its line follows white space.
    let place = fields.next()?;
    let host = place.split(char::is_whitespace).next()?;
    let resumed_until =
        place.split_once('\x0b').and_then(|(_, it)| it.split_once(',')?.0.parse().ok());
    let lease_ends = if mode == Mode::Exclusive { resumed_until } else { Some(ends) };
    Some(Holder::new(HolderFacts {
        key: key.clone(),
        owner,
        since: Some(since),
        mode,
        process: Some((Arc::from(host), pid)),
        desc: Text::Shared(read_desc(fields.next()?).into()),
        held_for: Some(Duration::from_millis(now.saturating_sub(since / 1000))),
        lease_left: Some(
            lease_ends.map_or(key_expiry, |ends| Duration::from_millis(ends.saturating_sub(now))),
        ),
    }))
}

/// The holder of a key that we did not write. It has no `value` if it is not a string.
pub(super) fn foreign_holder(
    key: &Arc<str>,
    value: Option<&[u8]>,
    lease_left: Option<Duration>,
) -> Holder {
    let not_a_string = Text::Static("a key that is not a string");
    Holder::new(HolderFacts {
        key: key.clone(),
        owner: value.map_or(Owner::Unknown, |value| Owner::Foreign(value.to_vec())),
        since: None,
        mode: Mode::Exclusive,
        desc: value
            .map_or(not_a_string, |value| Text::Shared(String::from_utf8_lossy(value).into())),
        process: None,
        held_for: None,
        lease_left,
    })
}

/// A message on a client's channel: "ticket token head_start key". An eviction has a token of 0, and a
/// remembered value -1.
pub(super) fn read_push(message: &[u8]) -> Option<Push> {
    let mut fields = str::from_utf8(message).ok()?.splitn(4, ' ');
    let ticket = read_ticket(fields.next()?)?;
    let token = fields.next()?.parse().ok()?;
    let head_start = Duration::from_micros(fields.next()?.parse().ok()?);
    let news = match token {
        0 => News::Evicted,
        -1 => News::Remembered,
        _ => News::Offer(Offer { token: read_token(token)?, head_start }),
    };
    Some(Push { key: fields.next()?.into(), ticket, news })
}

/// Lua counts exactly up to 2^53, and a token below that leaves room in a fence for its passes.
pub(super) fn read_token(token: i64) -> Option<Token> {
    (1..1 << 53).contains(&token).then_some(Token(token))
}

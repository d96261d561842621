//! For each recipe: who competes with the struck call, and what must hold afterwards.

use anyhow::{Result, ensure};
use lock_harness::PATIENCE;
use lock_recipes::{Journal, Version};

use crate::grid::{Aftermath, Fault, PAST_THE_TTL, Scenario};
use crate::stage::{FIRST, Replica, SECOND, Stage, World, within};

pub const ALL: [Scenario; 15] = [
    SUBMIT,
    PAYMENT,
    STOCK,
    SHORT_STOCK,
    FINISHING_STOCK,
    TRANSFER,
    FILL,
    FORGET,
    RESERVE,
    CHECK_OUT,
    REFUND,
    EXPORT,
    CRON,
    LEADER,
    PARTITIONS,
];

/// For a job, which has no client.
const NO_RETRY: fn(&mut Aftermath) -> Result<()> = |_| Ok(());

const SUBMIT: Scenario = Scenario {
    name: "double submit",
    version: Version::Written,
    faults: &Fault::ALL,
    effect: "order",
    prepare: |_| Ok("submit".into()),
    // This is the client's retry. One that came later might be past the ten seconds.
    rival: |second, world| {
        let answer = second.retry_for(PAST_THE_TTL, "submit");
        let fits = match world.journal().count_by(SECOND, "order") {
            0 => answer.starts_with("Busy") || answer.starts_with("Unavailable"),
            _ => answer == "Ok",
        };
        ensure!(fits, "the retry got {answer}");
        Ok(())
    },
    check: |after| {
        after.finish_request()?;
        let orders = after.stage.world.journal().count("order");
        ensure!(orders <= if after.fault == Fault::Restart { 2 } else { 1 }, "{orders} orders");
        expect_followed(after, "order", "confirm")
    },
    retry: NO_RETRY,
};

pub const PAYMENT: Scenario = Scenario {
    name: "payment",
    version: Version::Written,
    faults: &Fault::ALL,
    effect: "charge",
    prepare: |_| Ok("pay 100".into()),
    rival: |second, _| second.value("pay 100").map(drop),
    check: |after| {
        let answer = after.finish_request()?;
        expect_followed(after, "charge", "record")?;
        // With no charge of its own, it may have had the rival's answer or an error.
        let has_charged = after.stage.world.journal().count_by(FIRST, "charge") > 0;
        let is_told = answer.as_ref().is_none_or(|answer| answer == "Ok 7:key");
        ensure!(is_told || !has_charged, "it charged, and answered {answer:?}");
        Ok(())
    },
    retry: |after| {
        // The rival's own answer may not have been stored, if it came just as a stall ended.
        expect_retry(after, "Ok 7:key")?;
        let charges = after.stage.world.journal().count("charge");
        expect_retry(after, "Ok 7:key")?;
        let other = after.stage.second.retry("pay 9900");
        ensure!(other.starts_with("Mismatch"), "another amount got {other}");
        let journal = after.stage.world.journal();
        ensure!(journal.count("charge") == charges, "it is not replayed");
        ensure!(journal.distinct("charge") == ["7:key"].into() && journal.count("record") > 0);
        expect_once_or_twice(&journal, after.fault, "charge")
    },
};

pub const STOCK: Scenario = Scenario {
    name: "stock",
    version: Version::Written,
    faults: &Fault::ALL,
    effect: "sale",
    prepare: |_| Ok("buy 1".into()),
    rival: |second, _| {
        let answer = second.retry("buy 2");
        ensure!(answer == "Ok" || answer == "SoldOut", "the rival got {answer}");
        Ok(())
    },
    check: |after| {
        let answer = after.finish_request()?;
        let sales = after.stage.world.journal().count("sale");
        ensure!(sales == 1, "the one item was sold {sales} times");
        expect_truthful(after, answer, "sale")
    },
    retry: |after| {
        let has_bought = after.stage.world.journal().count_by(FIRST, "sale") > 0;
        expect_retry(after, if has_bought { "Ok" } else { "SoldOut" })?;
        ensure!(after.stage.world.journal().count("sale") == 1, "the retry bought again");
        Ok(())
    },
};

/// Nothing but the cancel delay keeps the rival from a write that lands just after a hang-up.
pub const SHORT_STOCK: Scenario = Scenario {
    name: "stock: no guard",
    version: Version::Short,
    faults: &[Fault::HangUp, Fault::Kill, Fault::Deploy],
    ..STOCK
};

/// It needs no cancel delay, since no body is dropped.
const FINISHING_STOCK: Scenario = Scenario {
    name: "stock: no guard, finishing",
    version: Version::ShortWithNoDelay,
    prepare: |_| Ok("buy 1 finishing".into()),
    ..SHORT_STOCK
};

const TRANSFER: Scenario = Scenario {
    name: "several keys",
    version: Version::Written,
    faults: &Fault::ALL,
    effect: "transfer",
    prepare: |_| Ok("transfer out".into()),
    rival: |second, _| second.value("transfer back").map(drop),
    check: |after| {
        let answer = after.finish_request()?;
        expect_truthful(after, answer, "transfer")?;
        let journal = after.stage.world.journal();
        expect_moved(&journal, 10 * journal.count_by(FIRST, "transfer") as i64 - 3)
    },
    retry: |after| {
        expect_retry(after, "Ok")?;
        expect_moved(&after.stage.world.journal(), 10 - 3)
    },
};

const FILL: Scenario = Scenario {
    name: "cache: fill",
    version: Version::Written,
    faults: &Fault::ALL,
    effect: "fill",
    prepare: |_| Ok("sales_report".into()),
    rival: |second, _| expect_report(second, "Ok 0"),
    check: |after| {
        let answer = after.finish_request()?;
        ensure!(answer.as_ref().is_none_or(|answer| answer == "Ok 0"), "it got {answer:?}");
        let fills = after.stage.world.journal().count("fill");
        ensure!(fills <= if after.fault == Fault::Deploy { 1 } else { 2 }, "{fills} fills");
        Ok(())
    },
    retry: |after| expect_retry(after, "Ok 0"),
};

const FORGET: Scenario = Scenario {
    name: "cache: forget",
    version: Version::Written,
    faults: &Fault::ALL,
    effect: "insert",
    prepare: |stage| stage.second.value("sales_report").map(|_| "add_sale".into()),
    rival: |second, _| {
        let answer = second.call("sales_report");
        ensure!(answer.starts_with("Ok"), "the rival got {answer}");
        Ok(())
    },
    check: |after| {
        if after.fault == Fault::HangUp {
            // Nothing drains the task, so a deploy at this moment would be a second fault.
            let second = &mut after.stage.second;
            let is_fresh = || second.call("sales_report") == "Ok 5";
            ensure!(within(PATIENCE, is_fresh), "the report is stale");
        }
        let answer = after.finish_request()?;
        ensure!(answer.as_ref().is_none_or(|answer| answer == "Ok"), "it got {answer:?}");
        match after.fault {
            Fault::Deploy => expect_report(&mut after.stage.second, "Ok 5"),
            _ => Ok(()),
        }
    },
    retry: |after| {
        // The recipe only logs a `forget` that fails, and an outage lasts until the replica is back.
        after.stage.second.value("ping")?;
        expect_retry(after, "Ok")?;
        expect_report(&mut after.stage.second, "Ok 5")
    },
};

pub const RESERVE: Scenario = Scenario {
    name: "seats: reserve",
    version: Version::Written,
    faults: &Fault::ALL,
    effect: "sale",
    prepare: |_| Ok(RESERVE_AS_OWNER.into()),
    rival: buy_an_overlapping_seat,
    check: |after| after.finish_request().map(drop),
    retry: |after| {
        let retried = after.stage.second.retry_for(PAST_THE_TTL, &after.call);
        let first = after.answer.clone().filter(|answer| answer.starts_with("Ok"));
        let fits = match &first {
            Some(first) => retried == *first || after.fault == Fault::Restart,
            None if after.stage.world.journal().count("sale") > 0 => retried == "SoldOut",
            None => retried.starts_with("Ok"),
        };
        // The manual's exception: the seats were reserved, and the answer was not yet stored.
        let was_ending = after.stop.starts_with("wait") && after.stop.ends_with("after read");
        let is_excused = was_ending && !after.fault.is_gentle() && retried.starts_with("Busy");
        ensure!(fits || is_excused, "the retry got {retried}, after {first:?}");

        if let Some(reservation) = first.unwrap_or(retried).strip_prefix("Ok ") {
            let paid = after.stage.second.retry(&format!("check_out {reservation} owner"));
            let is_paid = paid.starts_with("Ok");
            ensure!(is_paid || after.fault == Fault::Restart, "its owner got {paid}");
        }
        expect_paid_seats(&after.stage.world.journal(), after.fault)
    },
};

pub const CHECK_OUT: Scenario = Scenario {
    name: "seats: check out",
    version: Version::Written,
    faults: &Fault::ALL,
    effect: "sale",
    prepare: reserve,
    rival: buy_an_overlapping_seat,
    check: |after| {
        let answer = after.finish_request()?;
        expect_truthful(after, answer, "sale")?;
        match after.fault {
            Fault::Kill => Ok(()),
            fault => expect_paid_seats(&after.stage.world.journal(), fault),
        }
    },
    retry: |after| {
        let retried = after.retry();
        let journal = after.stage.world.journal();
        let buyers = Vec::from_iter(journal.distinct("sale"));
        let fits = match buyers[..] {
            [charge] if charge.starts_with("owner") => retried == format!("Ok {charge}"),
            _ => after.fault == Fault::Restart && retried.starts_with("Lost"),
        };
        ensure!(fits, "the retry got {retried}, and the seats are sold to {buyers:?}");
        expect_paid_seats(&journal, after.fault)
    },
};

/// The seat was sold behind the reservation's back, as after Redis has lost its data.
const REFUND: Scenario = Scenario {
    name: "seats: refund",
    effect: "refund",
    prepare: |stage| {
        let call = reserve(stage)?;
        stage.world.journal().add("test", "seat", "3=other");
        Ok(call)
    },
    check: |after| {
        after.finish_request()?;
        expect_followed(after, "charge", "refund")
    },
    retry: |after| {
        let retried = after.retry();
        let has_ended = after.fault == Fault::Restart && retried.starts_with("Lost");
        ensure!(retried == "SoldOut" || has_ended, "the retry got {retried}");
        let journal = after.stage.world.journal();
        ensure!(journal.count("sale") == 0, "the seat was sold again");
        ensure!(journal.distinct("charge") == journal.distinct("refund"), "it was not refunded");
        Ok(())
    },
    ..CHECK_OUT
};

const EXPORT: Scenario = Scenario {
    name: "export",
    version: Version::Written,
    faults: &Fault::ALL,
    effect: "refused",
    prepare: |_| Ok("export".into()),
    rival: |second, _| {
        second.retry("export");
        Ok(())
    },
    check: |after| {
        let whole = after.finish_request()?.filter(|answer| answer.starts_with("Ok"));
        ensure!(whole.as_ref().is_none_or(|rows| rows == "Ok a,z"), "it was cut to {whole:?}");
        Ok(())
    },
    retry: |after| expect_retry(after, "Ok a,z"),
};

pub const CRON: Scenario = Scenario {
    name: "cron",
    version: Version::Written,
    faults: &Fault::ALL,
    effect: "digest",
    prepare: |_| Ok("send_digest".into()),
    // A scheduler does not retry.
    rival: |second, _| {
        second.call("send_digest");
        Ok(())
    },
    check: |after| {
        if after.fault == Fault::Deploy {
            after.stage.first.terminate()?;
        } else {
            after.finish_first()?;
        }
        expect_once_or_twice(&after.stage.world.journal(), after.fault, "digest")
    },
    retry: NO_RETRY,
};

const LEADER: Scenario = Scenario {
    name: "leader",
    version: Version::Written,
    faults: &Fault::ALL,
    effect: "refused",
    prepare: |_| Ok("relay".into()),
    rival: |second, world| stand_by(second, world, "relay", "relay"),
    check: |after| {
        let relays_again = |world: &World, replica: Option<&str>| {
            let count = |journal: &Journal| {
                journal
                    .named("relay")
                    .filter(|it| replica.is_none_or(|name| it.replica == name))
                    .count()
            };
            let before = count(&world.journal());
            world.shows(PATIENCE, |journal| count(journal) > before)
        };
        ensure!(relays_again(&after.stage.world, None), "nobody leads");
        stop_job(after)?;
        ensure!(relays_again(&after.stage.world, Some(SECOND)), "the standby did not take over");
        expect_at_most_one_late_batch(after)
    },
    retry: NO_RETRY,
};

const PARTITIONS: Scenario = Scenario {
    name: "partitions",
    version: Version::Written,
    faults: &Fault::ALL,
    effect: "refused",
    prepare: |_| Ok("consume".into()),
    rival: |second, world| stand_by(second, world, "consume", "batch"),
    check: |after| {
        let both_live = matches!(after.fault, Fault::Freeze | Fault::Stall | Fault::Restart);
        let expected = if both_live { [16, 16] } else { [0, 32] };
        let seen = after.stage.world.journal().effects.len();
        let is_spread = |journal: &Journal| {
            let mut owners = [""; 32];
            for batch in journal.effects[seen..].iter().filter(|it| it.name == "batch") {
                owners[batch.detail.parse::<usize>().unwrap()] = &batch.replica;
            }
            [FIRST, SECOND].map(|name| owners.iter().filter(|it| **it == name).count()) == expected
        };
        ensure!(after.stage.world.shows(PATIENCE, is_spread), "the shares are not {expected:?}");
        stop_job(after)?;
        expect_at_most_one_late_batch(after)
    },
    retry: NO_RETRY,
};

/// A buyer, and the seats.
const RESERVE_AS_OWNER: &str = "reserve 100 1 2 3";
pub const RESERVE_AS_RIVAL: &str = "reserve 200 3 4";

pub fn reserve(stage: &mut Stage) -> Result<String> {
    Ok(format!("check_out {} owner", stage.second.value(RESERVE_AS_OWNER)?))
}

fn buy_an_overlapping_seat(second: &mut Replica, _: &World) -> Result<()> {
    if let Some(reservation) = second.retry_for(PAST_THE_TTL, RESERVE_AS_RIVAL).strip_prefix("Ok ")
    {
        second.retry(&format!("check_out {reservation} rival"));
    }
    Ok(())
}

fn stand_by(second: &mut Replica, world: &World, call: &str, effect: &str) -> Result<()> {
    second.start(call);
    world.shows(PAST_THE_TTL, |journal| journal.count_by(SECOND, effect) > 0);
    Ok(())
}

fn stop_job(after: &mut Aftermath) -> Result<()> {
    if after.fault == Fault::Kill { Ok(()) } else { after.stage.first.terminate() }
}

/// Only its death stops a body between two effects.
fn expect_followed(after: &Aftermath, effect: &str, next: &str) -> Result<()> {
    let journal = after.stage.world.journal();
    let is_whole = journal.count_by(FIRST, effect) == journal.count_by(FIRST, next);
    ensure!(is_whole || after.fault == Fault::Kill, "a {effect} has no {next}");
    Ok(())
}

/// A client is not told of an error when its work was done.
fn expect_truthful(after: &Aftermath, answer: Option<String>, effect: &str) -> Result<()> {
    let is_done = after.stage.world.journal().count_by(FIRST, effect) > 0;
    let Some(answer) = answer else { return Ok(()) };
    ensure!(answer.starts_with("Ok") == is_done, "the answer {answer} does not fit the {effect}");
    Ok(())
}

fn expect_retry(after: &mut Aftermath, expected: &str) -> Result<()> {
    let answer = after.retry();
    ensure!(answer == expected, "the retry got {answer}, not {expected}");
    Ok(())
}

fn expect_moved(journal: &Journal, cents: i64) -> Result<()> {
    let balances = ["1", "2"].map(|account| journal.latest("balance", account));
    ensure!(balances == [Some(-cents), Some(cents)], "{balances:?} after a net {cents}");
    Ok(())
}

fn expect_once_or_twice(journal: &Journal, fault: Fault, effect: &str) -> Result<()> {
    let count = journal.count(effect);
    ensure!(count == 1 || (count == 2 && !fault.is_gentle()), "{count} of {effect}");
    Ok(())
}

fn expect_report(replica: &mut Replica, expected: &str) -> Result<()> {
    let answer = replica.call("sales_report");
    ensure!(answer == expected, "the report is {answer}, not {expected}");
    Ok(())
}

/// Whoever has paid has seats, and only a Redis that lost its data makes a refund necessary.
fn expect_paid_seats(journal: &Journal, fault: Fault) -> Result<()> {
    let (refunds, buyers) = (journal.distinct("refund"), journal.distinct("sale"));
    ensure!(&journal.distinct("charge") - &refunds == buyers, "the charges are not the sales");
    ensure!(refunds.is_empty() || fault == Fault::Restart, "two buyers had one seat");
    Ok(())
}

/// A hang-up counts as a loss here: a batch can outlast the cancel delay, and a partition can move.
fn expect_at_most_one_late_batch(after: &Aftermath) -> Result<()> {
    let late = after.stage.world.journal().count("refused");
    let allowed = usize::from(!matches!(after.fault, Fault::Kill | Fault::Deploy));
    ensure!(late <= allowed, "{late} batches came late");
    Ok(())
}

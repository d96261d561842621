//! For each recipe: who competes with the struck call, and what must hold afterwards.

use anyhow::{Result, ensure};
use lock_harness::PATIENCE;
use lock_recipes::Journal;

use crate::grid::{Aftermath, Fault, PAST_THE_TTL, Scenario};
use crate::stage::{FIRST, Replica, SECOND, Stage, World, within};

pub const ALL: [Scenario; 12] = [
    SUBMIT, PAYMENT, STOCK, TRANSFER, FILL, FORGET, RESERVE, CHECK_OUT, REFUND, CRON, LEADER,
    PARTITIONS,
];

const SUBMIT: Scenario = Scenario {
    name: "double submit",
    effect: "order",
    prepare: |_| Ok("submit".into()),
    rival: |second, _| {
        second.retry_for(PAST_THE_TTL, "submit");
        Ok(())
    },
    check: |after| {
        after.finish_request()?;
        let orders = after.stage.world.journal().count("order");
        ensure!(orders <= if after.fault == Fault::Restart { 2 } else { 1 }, "{orders} orders");
        expect_followed(after, "order", "confirm")
    },
};

pub const PAYMENT: Scenario = Scenario {
    name: "payment",
    effect: "charge",
    prepare: |_| Ok("pay 100".into()),
    rival: |second, _| second.value("pay 100").map(drop),
    check: |after| {
        let answer = after.finish_request()?;
        expect_followed(after, "charge", "record")?;
        expect_truthful(after, answer, "charge")?;
        let second = &mut after.stage.second;
        // The rival's own answer may not have been stored, if it came just as a stall ended.
        second.value("pay 100")?;
        ensure!(second.value("pay 100")? == "7:key replayed=true", "it is not replayed");
        let other = second.retry("pay 9900");
        ensure!(other.starts_with("Mismatch"), "another amount got {other}");
        let journal = after.stage.world.journal();
        ensure!(journal.distinct("charge") == ["7:key"].into() && journal.count("record") > 0);
        expect_once_or_twice(&journal, after.fault, "charge")
    },
};

const STOCK: Scenario = Scenario {
    name: "stock",
    effect: "sale",
    prepare: |_| Ok("buy".into()),
    rival: |second, _| {
        let answer = second.retry("buy");
        ensure!(answer == "Ok" || answer == "SoldOut", "the rival got {answer}");
        Ok(())
    },
    check: |after| {
        let answer = after.finish_request()?;
        let sales = after.stage.world.journal().count("sale");
        ensure!(sales == 1, "the one item was sold {sales} times");
        expect_truthful(after, answer, "sale")
    },
};

const TRANSFER: Scenario = Scenario {
    name: "several keys",
    effect: "transfer",
    prepare: |_| Ok("transfer out".into()),
    rival: |second, _| second.value("transfer back").map(drop),
    check: |after| {
        let answer = after.finish_request()?;
        expect_truthful(after, answer, "transfer")?;
        let journal = after.stage.world.journal();
        let moved = 10 * journal.count_by(FIRST, "transfer") as i64 - 3;
        let balances = ["1", "2"].map(|account| journal.latest("balance", account));
        ensure!(balances == [Some(-moved), Some(moved)], "a transfer was lost: {balances:?}");
        Ok(())
    },
};

const FILL: Scenario = Scenario {
    name: "cache: fill",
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
};

const FORGET: Scenario = Scenario {
    name: "cache: forget",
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
};

const RESERVE: Scenario = Scenario {
    name: "seats: reserve",
    effect: "sale",
    prepare: |_| Ok("reserve 1 2 3".into()),
    rival: buy_an_overlapping_seat,
    check: |after| {
        let answer = after.finish_request()?;
        if let Some(reservation) = answer.as_ref().and_then(|answer| answer.strip_prefix("Ok ")) {
            let paid = after.stage.second.retry(&format!("check_out {reservation} owner"));
            ensure!(paid == "Ok" || after.fault == Fault::Restart, "its owner got {paid}");
        }
        expect_paid_seats(&after.stage.world.journal(), after.fault)
    },
};

const CHECK_OUT: Scenario = Scenario {
    name: "seats: check out",
    effect: "sale",
    prepare: reserve,
    rival: buy_an_overlapping_seat,
    check: |after| {
        after.finish_request()?;
        if after.fault != Fault::Kill {
            expect_paid_seats(&after.stage.world.journal(), after.fault)?;
        }
        after.stage.second.retry(&after.call);
        let journal = after.stage.world.journal();
        let buyers = journal.distinct("sale");
        let is_owners = buyers.len() == 1 && buyers.iter().all(|key| key.starts_with("owner"));
        ensure!(is_owners || after.fault == Fault::Restart, "sold to {buyers:?}");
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
    rival: buy_an_overlapping_seat,
    check: |after| {
        after.finish_request()?;
        expect_followed(after, "charge", "refund")?;
        after.stage.second.retry(&after.call);
        let journal = after.stage.world.journal();
        ensure!(journal.count("sale") == 0, "the seat was sold again");
        ensure!(journal.distinct("charge") == journal.distinct("refund"), "it was not refunded");
        Ok(())
    },
};

pub const CRON: Scenario = Scenario {
    name: "cron",
    effect: "digest",
    prepare: |_| Ok("on_tick".into()),
    // A scheduler does not retry.
    rival: |second, _| {
        second.call("on_tick");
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
};

const LEADER: Scenario = Scenario {
    name: "leader",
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
};

const PARTITIONS: Scenario = Scenario {
    name: "partitions",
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
};

pub fn reserve(stage: &mut Stage) -> Result<String> {
    Ok(format!("check_out {} owner", stage.second.value("reserve 1 2 3")?))
}

fn buy_an_overlapping_seat(second: &mut Replica, _: &World) -> Result<()> {
    if let Some(reservation) = second.retry_for(PAST_THE_TTL, "reserve 3 4").strip_prefix("Ok ") {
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
    let says_done = answer.starts_with("Ok") && !answer.ends_with("replayed=true");
    ensure!(says_done == is_done, "the answer {answer} does not fit the {effect}");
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

/// A hang-up counts as a loss here, since it frees the key under a request that is on its way.
fn expect_at_most_one_late_batch(after: &Aftermath) -> Result<()> {
    let late = after.stage.world.journal().count("refused");
    let allowed = usize::from(!matches!(after.fault, Fault::Kill | Fault::Deploy));
    ensure!(late <= allowed, "{late} batches came late");
    Ok(())
}

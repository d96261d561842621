//! Where the scripts stop at a limit, which the memory store does not have.

use std::ops::Range;
use std::time::Duration;

use lock_harness::Server;

use super::rig::{KEY, Rig, encoder, release, request, wait};
use crate::model::{Mode, Proof, Stamp, Text, TicketNumber, Voucher};
use crate::store::ReservationStep::{Cancel, Detach, Prove};
use crate::store::redis::call::{Script, ScriptKeys};
use crate::store::{Answer, Request, Step, ValueStep};

const ONE: TicketNumber = TicketNumber(1);

fn send_all(rig: &mut Rig, client: u64, tickets: Range<u64>, step: impl Fn(TicketNumber) -> Step) {
    let steps: Vec<_> = tickets.map(TicketNumber).map(step).collect();
    for steps in steps.chunks(250) {
        rig.ask(client, &request(steps.to_vec()));
    }
}

fn try_once(mode: Mode) -> Request {
    let (lease, age, desc) = (Duration::from_secs(9), Duration::ZERO, Text::Static(""));
    let step = Step::Acquire { ticket: TicketNumber(99), mode, lease, age, waiters: 0, desc };
    Request { contended: false, ..request([step]) }
}

#[test]
fn a_script_runs_as_many_commands_for_thousands_as_for_a_few() {
    let server = Server::start();
    let commands = |size| {
        let count = |rig: &mut Rig, client, step| {
            let before = server.commands();
            rig.ask(client, &request([step]));
            server.commands() - before
        };
        let mut rig = Rig::fresh(&server);
        send_all(&mut rig, 1, 0..size, |ticket| wait(ticket, Mode::Exclusive));
        let heartbeat = count(&mut rig, 1, wait(TicketNumber(size / 2), Mode::Exclusive));
        let hand_over = count(&mut rig, 1, release(TicketNumber(0)));
        let mut rig = Rig::fresh(&server);
        send_all(&mut rig, 1, 0..size, |ticket| wait(ticket, Mode::Shared));
        [heartbeat, hand_over, count(&mut rig, 2, wait(ONE, Mode::Shared))]
    };
    assert_eq!(commands(50), commands(5000));
}

#[test]
fn five_thousand_dead_waiters_cost_no_more_waiting_and_let_nobody_jump() {
    let server = Server::start();
    let mut rig = Rig::fresh(&server);
    send_all(&mut rig, 1, 0..5000, |ticket| wait(ticket, Mode::Exclusive));
    rig.millis += 1500;
    let far_back = rig.snapshot(2, wait(ONE, Mode::Exclusive));
    assert_eq!((far_back.waiters, far_back.next_expiry), (5000, None));
    rig.millis += 500;
    rig.ask(1, &request([release(TicketNumber(0))]));
    assert_eq!(rig.ask(3, &try_once(Mode::Exclusive)).answers[..], [Answer::Later]);

    let mut rounds = 0;
    loop {
        let reply = rig.ask(2, &request([wait(ONE, Mode::Exclusive)]));
        if matches!(reply.answers[0], Answer::Granted(_)) {
            break;
        }
        assert_eq!(reply.snapshot.unwrap().next_expiry, Some(Duration::ZERO));
        rounds += 1;
        assert!(rounds < 50);
    }
    assert!(rounds > 10, "one script pruned {} entries", 5000 / (rounds + 1));
    rig.ask(2, &request([release(ONE)]));
    assert_eq!(server.call::<Vec<String>>(&["KEYS", "*T:*"]), [""; 0]);
}

#[test]
fn a_thousand_readers_are_let_in_by_stages_and_listed_by_pages() {
    let server = Server::start();
    let mut rig = Rig::fresh(&server);
    rig.ask(1, &request([wait(ONE, Mode::Exclusive)]));
    send_all(&mut rig, 2, 0..1000, |ticket| wait(ticket, Mode::Shared));
    assert_eq!(rig.page(None).queue.len(), 256);

    let (mut offered, mut snapshot) = (Vec::new(), rig.snapshot(1, release(ONE)));
    loop {
        let pushes = rig.pushes();
        assert!((1..=128).contains(&pushes.len()));
        offered.extend(pushes.into_iter().map(|(_, push)| push.ticket.0));
        if snapshot.waiters == 0 {
            break;
        }
        assert_eq!(snapshot.next_expiry, Some(Duration::ZERO));
        snapshot = rig.snapshot(1, release(ONE));
    }
    assert_eq!(offered, Vec::from_iter(0..1000));

    // Those that leave between pages do not make it skip any that stay.
    let mut page = rig.page(None);
    let mut listed = page.holders.len();
    send_all(&mut rig, 2, 0..100, release);
    while let Some(place) = page.more_after {
        page = rig.page(Some(place));
        assert!(page.holders.len() <= 256);
        listed += page.holders.len();
    }
    assert_eq!(listed, 1000);
}

#[test]
fn dead_permit_holders_count_for_nothing_before_they_are_pruned() {
    let server = Server::start();
    let mut rig = Rig::fresh(&server);
    send_all(&mut rig, 1, 0..1000, |ticket| wait(ticket, Mode::Permits(1000)));
    rig.millis += 599_000;
    rig.ask(1, &request([wait(TicketNumber(999), Mode::Permits(1000))]));
    rig.millis += 1000;
    let blocked = rig.ask(2, &try_once(Mode::Permits(1))).snapshot.unwrap();
    assert_eq!(blocked.blocker.unwrap().lease_left(), Some(Duration::from_secs(599)));
    assert!(matches!(rig.ask(2, &try_once(Mode::Permits(2))).answers[0], Answer::Granted(_)));
}

#[test]
fn an_unknown_step_is_an_error_and_changes_nothing() {
    let server = Server::start();
    let mut rig = Rig::fresh(&server);
    let voucher = Voucher { proof: Proof([0; 20]), stamp: Stamp(rig.millis * 1000) };
    let (span, desc) = (Duration::from_secs(9), None);
    rig.ask(1, &request([wait(ONE, Mode::Exclusive)]));
    rig.ask(1, &request([Step::Reservation(Detach { ticket: ONE, voucher, span, desc })]));
    let Answer::Stamp(stamp) =
        rig.ask(1, &request([Step::Reservation(Prove(voucher.proof))])).answers[0]
    else {
        panic!()
    };
    let holder = rig.page(None).holders.remove(0);
    for (step, verb) in [
        (Step::Evict(holder.clone()), "evict"),
        (Step::Reservation(Cancel(Voucher { stamp, ..voucher })), "cancel"),
        (Step::Value(ValueStep::Forget(stamp)), "forget"),
    ] {
        let request = request([step]);
        let renamed = format!(
            "local ARGV = {{ unpack(ARGV) }}
             for n = 1, #ARGV do ARGV[n] = string.gsub(ARGV[n], '{verb}', 'frob') end
             return select(2, pcall(function() {}\nend))",
            Script::of(&request).source()
        );
        let error = rig.eval(&renamed, |cmd| {
            encoder(1).general(&request, ScriptKeys::Whole, &Default::default(), cmd)
        });
        assert!(format!("{error:?}").contains("unknown step frob"), "{error:?}");
        assert_eq!(rig.page(None).holders, std::slice::from_ref(&holder));
    }
}

/// Each owner has three members in a roster, so a second line for one would put the rest out of step.
#[test]
fn a_ticket_that_comes_again_has_one_line_among_the_holders() {
    let (server, mode) = (Server::start(), Mode::Permits(1000));
    let assert_whole = |rig: &mut Rig, holders: usize| {
        assert_eq!(rig.page(None).holders.len(), holders);
        assert_eq!(server.call::<usize>(&["ZCARD", KEY]) % 3, 1);
    };

    // A late acquire, and its release again.
    let mut rig = Rig::fresh(&server);
    send_all(&mut rig, 1, 0..20, |ticket| wait(ticket, mode));
    for _ in 0..2 {
        rig.millis += 1;
        rig.ask(1, &request([wait(ONE, mode)]));
        rig.ask(
            1,
            &request([Step::Release { ticket: ONE, min_hold_left: Duration::from_secs(9) }]),
        );
    }
    assert_whole(&mut rig, 20);

    // Its lease has ended, among more than one script prunes.
    let mut rig = Rig::fresh(&server);
    send_all(&mut rig, 1, 0..200, |ticket| wait(ticket, mode));
    rig.millis += 599_000;
    rig.ask(2, &request([wait(ONE, mode)]));
    rig.millis += 1000;
    send_all(&mut rig, 1, 0..200, |ticket| wait(ticket, mode));
    assert_whole(&mut rig, 201);
}

#[test]
fn behind_a_large_group_the_front_has_one_line_and_the_order_holds() {
    let (server, mode) = (Server::start(), Mode::Permits(20));
    let mut rig = Rig::fresh(&server);
    send_all(&mut rig, 1, 0..20, |ticket| wait(ticket, mode));
    send_all(&mut rig, 2, 0..12, |ticket| wait(ticket, mode));
    let front = server.call::<Vec<String>>(&["KEYS", "*queue*"]).remove(0);
    assert_eq!(server.call::<String>(&["GET", &front]).lines().count(), 1);

    send_all(&mut rig, 1, 0..12, release);
    let offered = rig.pushes().into_iter().map(|(_, push)| push.ticket.0);
    assert_eq!(Vec::from_iter(offered), Vec::from_iter(0..12));
}

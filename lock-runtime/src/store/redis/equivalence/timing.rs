//! Measures the server's time in the settle script. docs/redis-format.md has the command.

use std::ops::Range;

use lock_harness::Server;

use super::rig::{FORMAT_1, encoder, old_ticket, release, request, wait};
use crate::model::{Mode, TicketNumber};
use crate::store::Step;
use crate::store::redis::call::{Script, ScriptKeys};

const TURNS: usize = 61;

type Call = (u64, Vec<Step>);

/// Microseconds for each call of `timed`, which follow those of `setup` on an empty server.
fn time(server: &Server, source: &str, setup: &[Call], timed: &[Call]) -> f64 {
    let sha: String = server.call(&["SCRIPT", "LOAD", source]);
    let pipeline = |calls: &[Call]| {
        let mut pipeline = redis::pipe();
        for (client, steps) in calls {
            let mut cmd = redis::cmd("EVALSHA");
            encoder(*client).general(
                &request(steps.clone()),
                ScriptKeys::Whole,
                &Default::default(),
                cmd.arg(&sha),
            );
            if source == FORMAT_1 {
                cmd = without_new_keys(&cmd);
            }
            pipeline.add_command(cmd).ignore();
        }
        pipeline
    };
    let (setup, timed) = (pipeline(setup), pipeline(timed));
    let mut connection = server.connection().unwrap();
    server.run(&["FLUSHALL"]);
    setup.exec(&mut connection).unwrap();
    server.run(&["CONFIG", "RESETSTAT"]);
    timed.exec(&mut connection).unwrap();
    let stats: redis::InfoDict = server.call(&["INFO", "commandstats"]);
    let stats: String = stats.get("cmdstat_evalsha").unwrap();
    stats.split(['=', ',']).nth(5).unwrap().parse().unwrap()
}

fn without_new_keys(cmd: &redis::Cmd) -> redis::Cmd {
    let mut old = redis::Cmd::new();
    for (index, arg) in cmd.args_iter().enumerate() {
        match (index, arg) {
            (2, _) => old.arg(3),
            (6 | 7, _) => continue,
            (_, redis::Arg::Simple(arg)) => old.arg(arg),
            _ => continue,
        };
    }
    old
}

/// Other work on the machine only ever adds time.
fn least(times: impl Iterator<Item = f64>) -> f64 {
    times.fold(f64::MAX, f64::min)
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

#[test]
#[ignore = "a measurement"]
fn script_times() {
    let (server, new) = (Server::start(), Script::Settle.source());
    let among_four = |source, ticket: fn(u64) -> TicketNumber| {
        let join = |turn: u64| wait(ticket(turn), Mode::Exclusive);
        let setup: Vec<_> = (0..4).map(|turn| (turn, vec![join(turn)])).collect();
        let hand_over = |turn| (turn % 4, vec![release(ticket(turn)), join(turn + 4)]);
        time(&server, source, &setup, &Vec::from_iter((0..300).map(hand_over)))
    };
    let turn = |_| (among_four(FORMAT_1, old_ticket), among_four(new, TicketNumber));
    let turns: Vec<_> = (0..TURNS).map(turn).collect();
    let ratio = median(turns.iter().map(|(old, new)| new / old).collect());
    let new_time = least(turns.iter().map(|(_, new)| *new));
    println!("hand-over among 4: {new_time} us, {ratio:.2} times format 1's");

    for size in [50, 1000, 50_000] {
        let measure = |mode, each: &dyn Fn(u64) -> Vec<Call>| {
            let join = |tickets: Range<u64>| tickets.map(|n| wait(TicketNumber(n), mode)).collect();
            let firsts = (0..size).step_by(50);
            let setup: Vec<_> = firsts.map(|first| (1, join(first..first + 50))).collect();
            let timed: Vec<_> = (0..200).flat_map(each).collect();
            least((0..5).map(|_| time(&server, new, &setup, &timed)))
        };
        let exclusive = |n| wait(TicketNumber(n), Mode::Exclusive);
        let heartbeat =
            measure(Mode::Exclusive, &|n| vec![(1, vec![exclusive(size - 1 - n % 40)])]);
        let hand_over = measure(Mode::Exclusive, &|n| {
            vec![(1, vec![release(TicketNumber(n)), exclusive(size + n)])]
        });
        let reader = measure(Mode::Shared, &|n| {
            let ticket = TicketNumber(n);
            vec![(2, vec![wait(ticket, Mode::Shared)]), (2, vec![release(ticket)])]
        });
        println!("{size}: heartbeat {heartbeat} us, hand-over {hand_over} us, reader {reader} us");
    }
}

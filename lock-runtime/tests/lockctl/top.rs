use std::fs::File;
use std::io::{BufRead, BufReader};

use lock_harness::{PATIENCE, Server, eventually};

use crate::support::*;

#[test]
fn it_ranks_the_most_wanted_keys_and_the_longest_holds() {
    let server = Server::start();
    let (url, locks, rival) = (server.url(), service(&server.url()), service(&server.url()));
    hold_for_years(&server, "JOB:stuck");
    let guards: Vec<_> = (0..15).map(|number| hold(&locks, &job(number))).collect();
    std::thread::scope(|scope| {
        for number in [3, 7, 7, 7] {
            let rival = &rival;
            scope.spawn(move || rival.lock_blocking(&job(number), PATIENCE).map(drop).unwrap());
        }
        eventually("all wait", || lockctl(&url, "top").exits(0).out.contains("16 held, 4 waiting"));
        let top = lockctl(&url, "top JOB --json").exits(0).json();
        assert_eq!(keys_of(&top["most_wanted"]), ["7", "3"]);
        let longest = keys_of(&top["longest_held"]);
        assert_eq!((&*longest[0], longest.len()), ("stuck", 10));
        drop(guards);
    });
}

#[test]
fn on_a_terminal_it_goes_on_through_an_outage() {
    let mut server = Server::start();
    let pty = nix::pty::openpty(None, None).unwrap();
    let mut command = lockctl(&server.url(), "top --interval 100ms");
    let mut top = command.stdout(pty.slave).spawn().unwrap();
    drop(command);
    let mut screen =
        BufReader::new(File::from(pty.master)).lines().map_while(Result::ok).take(3000);
    let mut shows = |text| screen.any(|line| line.contains(text));

    let at_first = shows("0 held");
    server.process.kill();
    let meanwhile = shows("unavailable");
    server.restart();
    hold_for_years(&server, "JOB:stuck");
    let at_last = shows("stuck job");
    top.kill().and_then(|()| top.wait()).unwrap();
    assert_eq!([at_first, meanwhile, at_last], [true; 3]);
}

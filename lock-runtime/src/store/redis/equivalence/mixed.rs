//! Clients of format 1 and of format 2 on one key, as in a rolling deploy.

use fastrand::Rng;
use lock_harness::Server;

use super::rig::{FORMAT_1, Rig, old_ticket, release, request, wait};
use crate::model::{Mode, TicketNumber};
use crate::store::redis::call::{Script, ScriptKeys};
use crate::store::{Answer, News, Request, Step, Token};

/// How many entries of format 2 a script of format 1 can see.
const FRONT: usize = 8;
const TICKS: u64 = 3000;

/// It takes the key again and again.
struct Client {
    is_old: bool,
    turns: u64,
    mode: Mode,
    state: ClientState,
}

#[derive(Clone, Copy, PartialEq)]
enum ClientState {
    Idle,
    Waiting { since: u64, asked: u64 },
    Holding { until: u64 },
}

struct Fleet {
    rig: Rig,
    rng: Rng,
    clients: Vec<Client>,
    last_token: Token,
    /// Grants by scripts of format 1 since the front of the queue was last refilled.
    blind_grants: usize,
}

impl Fleet {
    fn send(&mut self, id: usize, step: impl FnOnce(TicketNumber) -> Step) {
        let Client { is_old, turns, state, .. } = self.clients[id];
        let (script, ticket) = match is_old {
            true => (FORMAT_1, old_ticket(turns)),
            false => (Script::Settle.source(), TicketNumber(turns)),
        };
        // A client that has just come knows of no contention, and so tries a quick script.
        let is_new =
            matches!(state, ClientState::Waiting { since, .. } if since == self.rig.millis);
        let request = Request { contended: !is_new, ..request([step(ticket)]) };
        let answer =
            self.rig.ask_with(script, id as u64, &request, ScriptKeys::Whole).answers.remove(0);
        assert_ne!(answer, Answer::Gone, "a holder lost its lease");

        let mut grants: Vec<_> = (self.rig.pushes().into_iter())
            .map(|(client, push)| match push.news {
                News::Offer(offer) => (offer.token, client as usize),
                other => panic!("{other:?}"),
            })
            .collect();
        if let Answer::Granted(token) = answer {
            grants.push((token, id));
        }
        grants.sort_unstable();
        self.blind_grants *= usize::from(is_old);
        for (token, id) in grants {
            self.on_grant(id, token);
            self.blind_grants += usize::from(is_old);
        }
    }

    fn on_grant(&mut self, id: usize, token: Token) {
        assert!(std::mem::replace(&mut self.last_token, token) < token);
        let holders =
            self.clients.iter().filter(|it| matches!(it.state, ClientState::Holding { .. }));
        assert!(self.clients[id].mode.fits_beside(holders.map(|holder| holder.mode)));

        let ClientState::Waiting { since: arrived, .. } = self.clients[id].state else { panic!() };
        self.clients[id].state =
            ClientState::Holding { until: self.rig.millis + self.rng.u64(..600) };
        let came_earlier = |client: &Client| matches!(client.state, ClientState::Waiting { since, .. } if since < arrived);
        let overtakes = self.clients.iter().any(came_earlier);
        assert!(!overtakes || self.blind_grants >= FRONT, "a waiter was overtaken");
    }

    fn act(&mut self, id: usize, modes: &[Mode]) {
        let (now, client) = (self.rig.millis, &mut self.clients[id]);
        match &mut client.state {
            ClientState::Idle => {
                (client.turns, client.mode) = (client.turns + 1, *self.rng.choice(modes).unwrap());
                client.state = ClientState::Waiting { since: now, asked: now };
            }
            ClientState::Waiting { asked, .. } if now >= *asked + 500 => *asked = now,
            ClientState::Holding { until } if now >= *until => {
                client.state = ClientState::Idle;
                return self.send(id, release);
            }
            _ => return,
        }
        let mode = client.mode;
        self.send(id, |ticket| wait(ticket, mode));
    }
}

#[test]
fn old_and_new_clients_exclude_each_other_and_are_served_in_order() {
    let server = Server::start();
    let mostly_readers = [&[Mode::Shared; 30][..], &[Mode::Exclusive]].concat();
    let mut rosters_seen = [false; 2];
    for (size, old, modes) in [
        (4, 2, &[Mode::Exclusive, Mode::Shared, Mode::Permits(2)][..]),
        (20, 6, &[Mode::Exclusive]),
        (40, 1, &mostly_readers),
        (40, 1, &[Mode::Permits(20)]),
        (40, 20, &[Mode::Permits(20)]),
    ] {
        let client = |id| Client {
            is_old: id < old,
            turns: 0,
            mode: Mode::Exclusive,
            state: ClientState::Idle,
        };
        let mut fleet = Fleet {
            rig: Rig::fresh(&server),
            rng: Rng::with_seed(size as u64),
            clients: (0..size).map(client).collect(),
            last_token: Token(0),
            blind_grants: 0,
        };
        // The old ones come late, to find a group that is already large.
        for tick in 0..TICKS {
            fleet.rig.millis += 200 / size as u64;
            let id = tick as usize % size;
            if id >= old || tick > TICKS / 10 {
                fleet.act(id, modes);
            }
            if id == 0 {
                let rosters = fleet.rig.rosters();
                rosters_seen = [0, 1].map(|n| rosters_seen[n] || rosters[n]);
            }
        }
        let turns: Vec<_> = fleet.clients.iter().map(|client| client.turns).collect();
        assert!(turns.iter().all(|turns| *turns > 2), "{turns:?}");
    }
    assert_eq!(rosters_seen, [true, true]);
}

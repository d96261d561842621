//! The scripts where Kvrocks differs from Redis, as a few lines of Lua imitate it.

use lock_harness::Server;

use super::rig::{KEY, Rig, encoder, request, wait};
use crate::model::{Mode, TicketNumber};
use crate::store::redis::call::{QuickReply, Script, ScriptKeys};
use crate::store::{Answer, Request};

/// The settle script, where the clock does not stop for it: the lock expires after `commands`.
fn expiring_after(commands: u32) -> String {
    let settle = Script::Settle.source();
    format!(
        "local steady, ran = redis, 0
         local redis = {{ pcall = steady.pcall, call = function(...)
           if ran == {commands} then steady.call('DEL', KEYS[1]) end
           ran = ran + 1
           return steady.call(...)
         end }}
         {settle}"
    )
}

#[test]
fn a_lock_that_expires_as_its_first_waiter_arrives_is_not_brought_back() {
    let server = Server::start();
    let [exclusive, shared] =
        [Mode::Exclusive, Mode::Shared].map(|mode| request([wait(TicketNumber(1), mode)]));
    for (holder, commands) in (0..8).flat_map(|count| [(&exclusive, count), (&shared, count)]) {
        let mut rig = Rig::fresh(&server);
        rig.ask(1, holder);
        rig.millis += 599_999;
        rig.ask_with(&expiring_after(commands), 2, &exclusive, ScriptKeys::Whole);
        rig.millis += 1;
        let answers = rig.ask(2, &exclusive).answers;
        assert!(matches!(answers[..], [Answer::Granted(_)]), "{answers:?} after {commands}");
    }
}

#[test]
fn a_take_leaves_a_roster_alone_where_nx_sees_only_strings() {
    const BLIND: &str = "local sighted = redis
        local redis = { pcall = sighted.pcall, call = function(...)
          local _, key, _, option = ...
          if option == 'NX' and not sighted.call('MGET', key)[1] then sighted.call('DEL', key) end
          return sighted.call(...)
        end }
        ";
    let server = Server::start();
    let mut rig = Rig::fresh(&server);
    rig.ask(1, &request((0..17).map(|ticket| wait(TicketNumber(ticket), Mode::Shared))));
    let take = Request { contended: false, ..request([wait(TicketNumber(1), Mode::Exclusive)]) };
    let quick = [BLIND, Script::Quick.source()].concat();
    let reply =
        rig.eval(&quick, |cmd| encoder(2).quick([&take].into_iter(), &Default::default(), cmd));
    assert!(QuickReply::read(&reply).unwrap().reply(0, &take).is_none());
    let reply =
        rig.ask_with(&[BLIND, Script::Settle.source()].concat(), 2, &take, ScriptKeys::Whole);
    assert_eq!(reply.answers[..], [Answer::Blocked]);
    assert_eq!(server.call::<String>(&["TYPE", KEY]), "zset");
}

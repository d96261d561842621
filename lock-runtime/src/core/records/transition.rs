/// A rule has asked a record for a transition that its state does not have. That is a bug, which
/// tests must show. A release build goes on, with the record as it was.
#[track_caller]
pub fn wrong_state() {
    if cfg!(any(test, debug_assertions)) {
        panic!("a transition in a wrong state");
    }
}

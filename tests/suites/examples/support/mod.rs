mod binaries;
mod deployment;
mod http;
mod webdriver;

use std::sync::Barrier;
use std::thread;

pub use deployment::{Deployment, interrupt, terminate};
pub use http::{Answer, Service, agent};
pub use webdriver::Browser;

/// Runs `work(0)` to `work(count - 1)`, each on its own thread, from the same moment.
pub fn at_once<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (start, work) = (&Barrier::new(count), &work);
    thread::scope(|scope| {
        let spawn = |index| {
            scope.spawn(move || {
                start.wait();
                work(index)
            })
        };
        let threads: Vec<_> = (0..count).map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

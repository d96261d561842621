//! A process that does one thing for each line on stdin, and answers with a line. It is for faults
//! that take a whole process: a fork, a freeze, a clock, a global subscriber or recorder.

mod hooks;

use std::collections::HashMap;
use std::io::{stdin, stdout};

use clap::Parser;
use fork::Fork;
use lock_runtime::{Lease, LockError, LockGuard, LockService, MutexElement, business_lock};
use lock_tests::{key, ms};
use pollster::block_on;

/// A child that hangs must not outlive its test for long.
const CHILD_SECONDS: u32 = 30;

#[derive(Parser)]
struct Arguments {
    url: String,
    #[arg(long, default_value_t = 1000)]
    io_timeout: u64,
    #[arg(long)]
    hook: Option<hooks::Hook>,
}

#[derive(Parser)]
#[command(no_binary_name = true)]
enum Order {
    /// Takes a lock, and keeps its guard under the key's name.
    Lock(Call),
    /// Runs a body that says "inside", waits for a line, and awaits once.
    Run(Call),
    /// Runs a plain body that says "inside", and keeps stdout to itself until a line comes.
    HogStdout(Call),
    /// Calls an annotated function, and so the installed service.
    Annotated {
        name: String,
    },
    Status {
        name: String,
    },
    Verify {
        name: String,
    },
    Unlock {
        name: String,
    },
    Drop {
        name: String,
    },
    Ping,
    ShutDown,
    /// Builds another service, installs it and uses it from now on.
    Install,
    /// The child takes the orders until it exits, and the parent then says how it ended.
    Fork,
    Exit,
}

#[derive(clap::Args)]
struct Call {
    name: String,
    #[arg(long, default_value_t = 0)]
    timeout: u64,
    #[arg(long, default_value_t = 30_000)]
    ttl: u64,
    #[arg(long)]
    max_hold: Option<u64>,
    #[arg(long)]
    fail_open: bool,
}

impl Call {
    fn mutex(&self) -> MutexElement {
        let mutex = key(&self.name).ttl(ms(self.ttl)).fail_open(self.fail_open);
        self.max_hold.into_iter().map(ms).fold(mutex, MutexElement::max_hold)
    }
}

struct Puppet {
    arguments: Arguments,
    locks: LockService,
    guards: HashMap<String, LockGuard>,
}

#[business_lock(type = "T", key = name)]
fn annotated(name: &str) -> Result<(), LockError> {
    Ok(())
}

fn install(Arguments { url, io_timeout, .. }: &Arguments) -> Result<LockService, LockError> {
    let locks = block_on(LockService::builder(url).io_timeout(ms(*io_timeout)).connect())?;
    locks.install().map(|()| locks)
}

fn next_line() -> Option<String> {
    stdin().lines().next().map(Result::unwrap)
}

fn pause_inside() {
    println!("inside");
    next_line();
}

fn status(lease: &Lease) -> &'static str {
    match (lease.is_held(), lease.is_degraded()) {
        (true, _) => "held",
        (_, true) => "degraded",
        _ => "lost",
    }
}

impl Puppet {
    /// `None` when it is time to exit.
    fn obey(&mut self, order: Order) -> Result<Option<&'static str>, LockError> {
        let Self { arguments, locks, guards } = self;
        match order {
            Order::Lock(call) => {
                let guard = locks.lock_blocking(&call.mutex(), ms(call.timeout))?;
                let answer = status(&guard);
                guards.insert(call.name, guard);
                return Ok(Some(answer));
            }
            Order::Run(call) => block_on(locks.run(&call.mutex(), ms(call.timeout), async |_| {
                pause_inside();
                tokio::task::yield_now().await;
            }))?,
            Order::HogStdout(call) => {
                return locks.run_blocking(&call.mutex(), ms(call.timeout), |lease| {
                    let _stdout = stdout().lock();
                    pause_inside();
                    Some(status(&lease))
                });
            }
            Order::Annotated { name } => annotated(&name)?,
            Order::Status { name } => return Ok(Some(status(&guards[&name]))),
            Order::Verify { name } => block_on(guards[&name].verify())?,
            Order::Unlock { name } => guards.remove(&name).unwrap().unlock_blocking()?,
            Order::Drop { name } => drop(guards.remove(&name).unwrap()),
            Order::Ping => block_on(locks.ping())?,
            Order::ShutDown => block_on(locks.shutdown()),
            Order::Install => *locks = install(arguments)?,
            Order::Fork => match fork::fork().unwrap() {
                Fork::Child => drop(nix::unistd::alarm::set(CHILD_SECONDS)),
                Fork::Parent(child) => {
                    let is_clean = fork::waitpid(child).unwrap() == 0;
                    return Ok(Some(if is_clean { "child exited" } else { "child failed" }));
                }
            },
            Order::Exit => return Ok(None),
        }
        Ok(Some("done"))
    }
}

fn main() -> Result<(), LockError> {
    let arguments = Arguments::parse();
    arguments.hook.into_iter().for_each(hooks::install);
    let mut puppet = Puppet { locks: install(&arguments)?, arguments, guards: HashMap::new() };
    println!("ready");
    while let Some(line) = next_line() {
        match puppet.obey(Order::parse_from(line.split(' '))) {
            Ok(Some(answer)) => println!("{answer}"),
            Ok(None) => break,
            Err(error) => println!("{error:?}"),
        }
    }
    Ok(())
}

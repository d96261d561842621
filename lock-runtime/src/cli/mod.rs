//! The `lockctl` binary. It lives in the library to reach private parts, and is not public API.

mod arguments;
mod doctor;
mod exit;
mod forget;
mod list;
mod namespaces;
mod output;
mod postgres_schema;
mod question;
mod release;
mod remembered;
#[cfg(unix)]
mod run;
mod runtime;
mod show;
mod target;
mod top;

use std::process::ExitCode;

use arguments::{Arguments, Command};
use exit::{Exit, Failure};
use runtime::block_on;
use target::{Effect, Target};

pub fn main() -> ExitCode {
    let exit = match Arguments::read() {
        Ok(arguments) => execute(arguments).unwrap_or_else(|failure| {
            output::note(&failure.message);
            failure.exit
        }),
        Err(exit) => exit,
    };
    exit.into()
}

fn execute(Arguments { options, command }: Arguments) -> Result<Exit, Failure> {
    if options.verbose {
        tracing_subscriber::fmt()
            .log_internal_errors(false)
            .with_max_level(tracing::Level::DEBUG)
            .with_writer(std::io::stderr)
            .init();
    }
    let (target, format) = (|effect| Target::new(&options, effect), options.format());
    match command {
        Command::List(list) => block_on(list::list(&target(Effect::None)?, list, format)),
        Command::Top(top) => block_on(top::top(&target(Effect::None)?, top, format)),
        Command::Show(lock) => block_on(show::show(&target(Effect::None)?, lock, format)),
        Command::Release(release) => {
            block_on(release::release(&target(Effect::Repairs)?, release, format))
        }
        Command::Forget(forget) => block_on(forget::forget(&target(Effect::None)?, forget, format)),
        #[cfg(unix)]
        Command::Run(run) => run::run(&options, run),
        Command::Doctor => block_on(doctor::doctor(&target(Effect::Repairs)?, format)),
        Command::PostgresSchema => postgres_schema::print(format),
    }
}

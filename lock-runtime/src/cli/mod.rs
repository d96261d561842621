//! The `lockctl` binary. It lives in the library to reach private parts, and is not public API.

mod arguments;
mod doctor;
mod exit;
mod forget;
mod list;
mod output;
mod postgres_schema;
mod release;
#[cfg(unix)]
mod run;
mod show;
mod target;
mod top;

use std::process::ExitCode;

use arguments::{Arguments, Command};
use exit::{Exit, Failure};
use target::Target;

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
    let (target, format) = (|| Target::new(&options), options.format());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        match command {
            Command::List(list) => list::list(&target()?, list, format).await,
            Command::Top(top) => top::top(&target()?, top, format).await,
            Command::Show(lock) => show::show(&target()?, lock, format).await,
            Command::Release(release) => release::release(&target()?, release, format).await,
            Command::Forget(lock) => forget::forget(&target()?, lock, format).await,
            #[cfg(unix)]
            Command::Run(run) => run::run(&target()?, run).await,
            Command::Doctor => doctor::doctor(&target()?, format).await,
            Command::PostgresSchema => postgres_schema::print(format),
        }
    })
}

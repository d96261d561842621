//! Looks at locks, breaks them, and runs commands under them.

fn main() -> std::process::ExitCode {
    lock_runtime::cli::main()
}

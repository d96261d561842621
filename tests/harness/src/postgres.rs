use std::fs::File;
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::{Port, Process, eventually};

const NOBODY: u32 = 65534;

/// A PostgreSQL server that trusts every role. Its programs are those in `$POSTGRES_BIN`, or else
/// Debian's newest, or else those on `PATH`.
pub struct Postgres {
    process: Process,
    port: Port,
    home: Home,
}

impl Postgres {
    pub fn start() -> Self {
        Self::with_settings(&[])
    }

    /// Each is `name=value`.
    pub fn with_settings(settings: &[&str]) -> Self {
        let (port, home) = (Port::reserve(), Home::new());
        let mut initdb = home.command(Self::program("initdb"));
        initdb.args("-D data -U postgres -A trust -E UTF8 --no-locale --no-sync".split(' '));
        let made = initdb.output().expect("cannot start initdb: tests/run installs PostgreSQL");
        assert!(made.status.success(), "initdb failed:\n{}", home.log());

        let mut server = home.command(Self::program("postgres"));
        server.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &port.number.to_string()]);
        server.args(settings.iter().flat_map(|setting| ["-c", setting]));
        let process = Process::spawn(server.args(["-c", "synchronous_commit=off"]));
        let mut postgres = Self { process, port, home };
        eventually("PostgreSQL answers", || {
            assert!(postgres.process.is_running(), "PostgreSQL stopped:\n{}", postgres.home.log());
            postgres.try_run("SELECT").is_ok()
        });
        postgres
    }

    /// One of PostgreSQL's programs.
    pub fn program(name: &str) -> PathBuf {
        let version = |path: &PathBuf| path.file_name()?.to_str()?.parse::<u32>().ok();
        let debian = || {
            let installed = std::fs::read_dir("/usr/lib/postgresql").ok()?.flatten();
            let servers = installed.map(|it| it.path()).filter(|it| it.join("bin/initdb").exists());
            Some(servers.max_by_key(version)?.join("bin"))
        };
        let chosen = std::env::var_os("POSTGRES_BIN").map(PathBuf::from);
        chosen.or_else(debian).unwrap_or_default().join(name)
    }

    /// For the superuser.
    pub fn url(&self) -> String {
        self.url_for("postgres")
    }

    pub fn url_for(&self, role: &str) -> String {
        url(role, &self.port)
    }

    /// Runs SQL in a session of its own, and gives its rows as lines, or the error.
    pub fn try_run(&self, sql: &str) -> Result<String, String> {
        let mut psql = Command::new(Self::program("psql"));
        let output = psql.args(["-XqAt", "-c", sql, &self.url()]).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    #[track_caller]
    pub fn run(&self, sql: &str) -> String {
        self.try_run(sql).unwrap_or_else(|error| panic!("{sql}: {error}"))
    }
}

impl Drop for Postgres {
    /// KILL would leave its children and its shared memory behind.
    fn drop(&mut self) {
        self.process.signal(Signal::SIGQUIT);
        self.process.wait();
    }
}

/// PgBouncer in transaction mode, for the superuser.
pub struct PgBouncer {
    _process: Process,
    port: Port,
    _home: Home,
}

impl PgBouncer {
    /// All its clients share `connections` to the server.
    pub fn to(postgres: &Postgres, connections: usize) -> Self {
        let (port, home) = (Port::reserve(), Home::new());
        let config = format!(
            "[databases]\npostgres = host=127.0.0.1 port={} user=postgres\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\n\
             auth_type = any\npool_mode = transaction\ndefault_pool_size = {connections}\n\
             ignore_startup_parameters = extra_float_digits\n",
            postgres.port.number, port.number
        );
        std::fs::write(home.path().join("pgbouncer.ini"), config).unwrap();
        // Debian puts it where only root's PATH looks.
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default());
        let mut command = home.command("pgbouncer".into());
        let mut process = Process::spawn(command.arg("pgbouncer.ini").env("PATH", path));
        eventually("PgBouncer listens", || {
            assert!(process.is_running(), "PgBouncer stopped:\n{}", home.log());
            TcpStream::connect(("127.0.0.1", port.number)).is_ok()
        });
        Self { _process: process, port, _home: home }
    }

    pub fn url(&self) -> String {
        url("postgres", &self.port)
    }
}

fn url(role: &str, port: &Port) -> String {
    format!("postgres://{role}@127.0.0.1:{}/postgres?sslmode=disable", port.number)
}

/// The directory of a server. These refuse to run as root, so root gives it to `nobody`.
struct Home {
    directory: TempDir,
    is_root: bool,
}

impl Home {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let is_root = directory.path().metadata().unwrap().uid() == 0;
        if is_root {
            std::os::unix::fs::chown(&directory, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        Self { directory, is_root }
    }

    fn path(&self) -> &Path {
        self.directory.path()
    }

    fn command(&self, program: PathBuf) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path()).stderr(File::create(self.path().join("log")).unwrap());
        if self.is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn log(&self) -> String {
        std::fs::read_to_string(self.path().join("log")).unwrap_or_default()
    }
}

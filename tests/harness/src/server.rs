use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;

use crate::{Port, Process, eventually};

/// One server process. The binary is `$REDIS_SERVER`, or else `redis-server`.
pub struct Server {
    pub process: Process,
    port: Port,
    directory: TempDir,
    flags: &'static [&'static str],
    password: Option<String>,
}

impl Server {
    pub fn start() -> Self {
        Self::with_config("")
    }

    /// `config` is lines of `redis.conf`.
    pub fn with_config(config: &str) -> Self {
        Self::launch(config, &[])
    }

    pub fn sentinel(config: &str) -> Self {
        Self::launch(config, &["--sentinel"])
    }

    fn launch(config: &str, flags: &'static [&'static str]) -> Self {
        let (port, directory) = (Port::reserve(), TempDir::new().unwrap());
        let storage = if flags.is_empty() { "save \"\"\nrepl-diskless-sync-delay 0\n" } else { "" };
        let text =
            format!("bind 127.0.0.1\nport {}\nlogfile log\n{storage}{config}\n", port.number);
        std::fs::write(directory.path().join("redis.conf"), text).unwrap();
        let password =
            config.lines().find_map(|line| line.strip_prefix("requirepass ")).map(String::from);
        let process = spawn(directory.path(), flags, port.number);
        Self { process, port, directory, flags, password }
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port())
    }

    /// Without any password.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// A file in the server's working directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Kills it if it runs, and starts it again with no data.
    pub fn restart(&mut self) {
        self.process.kill();
        let _ = std::fs::remove_file(self.path("dump.rdb"));
        self.restart_from_snapshot();
    }

    /// The same, with the data of its last `SAVE`.
    pub fn restart_from_snapshot(&mut self) {
        self.process.kill();
        self.process = spawn(self.directory.path(), self.flags, self.port());
    }

    pub fn connection(&self) -> RedisResult<redis::Connection> {
        let mut connection =
            redis::Client::open(self.url())?.get_connection_with_timeout(Duration::from_secs(5))?;
        connection.set_read_timeout(Some(Duration::from_secs(5)))?;
        if let Some(password) = &self.password {
            redis::cmd("AUTH").arg(password).exec(&mut connection)?;
        }
        Ok(connection)
    }

    pub fn try_call<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        redis::Cmd::new().arg(command).query(&mut self.connection()?)
    }

    #[track_caller]
    pub fn call<T: FromRedisValue>(&self, command: &[&str]) -> T {
        self.try_call(command).unwrap_or_else(|error| panic!("{command:?}: {error}"))
    }

    #[track_caller]
    pub fn run(&self, command: &[&str]) {
        self.call::<redis::Value>(command);
    }

    /// One field of `INFO`, if the server answers and has it.
    pub fn info(&self, field: &str) -> Option<String> {
        self.try_call::<redis::InfoDict>(&["INFO"]).ok()?.get(field)
    }

    /// Every key but the token counters and the epochs, which are meant to stay.
    pub fn lock_keys(&self) -> Vec<String> {
        let mut keys: Vec<String> = self.call(&["KEYS", "*"]);
        keys.retain(|key| {
            !(key.contains("~bl")
                && (key.ends_with(":fence") || key.ends_with(":epoch"))
                && !key.contains(":queue:"))
        });
        keys
    }

    /// Commands run so far, counting those inside scripts.
    pub fn commands(&self) -> u64 {
        self.info("total_commands_processed").unwrap().parse().unwrap()
    }

    pub fn is_primary(&self) -> bool {
        self.info("role").as_deref() == Some("master")
    }

    pub fn is_synced_replica(&self) -> bool {
        self.info("master_link_status").as_deref() == Some("up")
    }

    /// Whether a script can ask if a command is allowed, which on Redis 6 only a try shows.
    pub fn scripts_can_check_acl(&self) -> bool {
        self.call(&["EVAL", "return redis.acl_check_cmd and 1", "0"])
    }

    /// Whether `count` replicas acknowledge what this primary writes.
    pub fn is_replicated(&self, count: u32) -> bool {
        let mut probe = redis::pipe();
        probe.cmd("PUBLISH").arg("probe").arg("").ignore();
        probe.cmd("WAIT").arg(count).arg(200);
        // A write from before the replica came counts as acknowledged as soon as it has synced,
        // up to a second before it is sent any more. So only the second probe shows anything.
        (0..2).all(|_| {
            let acks = self.connection().and_then(|mut it| probe.query::<(u32,)>(&mut it));
            acks.is_ok_and(|(acks,)| acks >= count)
        })
    }
}

fn spawn(directory: &Path, flags: &[&str], port: u16) -> Process {
    let binary = std::env::var_os("REDIS_SERVER").unwrap_or("redis-server".into());
    let mut process = Process::spawn(
        Command::new(binary).arg(directory.join("redis.conf")).args(flags).current_dir(directory),
    );
    eventually("the server answers", || {
        let log = || std::fs::read_to_string(directory.join("log")).unwrap_or_default();
        assert!(process.is_running(), "the server stopped:\n{}", log());
        ping(port).is_ok()
    });
    process
}

/// Any reply will do, a refusal too. A server opens its port before its TLS, bus and unix
/// sockets, but answers only once it has them all.
fn ping(port: u16) -> io::Result<()> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    stream.write_all(b"PING\r\n")?;
    stream.read_exact(&mut [0])
}

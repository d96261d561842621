use std::net::TcpStream;
use std::process::Command;

use tempfile::TempDir;

use crate::{Port, Process, Server, eventually};

/// The usual check, by which only a primary counts as up.
const ROLE_CHECK: &str = r"option tcp-check
  tcp-check send info\ replication\r\n
  tcp-check expect string role:master
  default-server check inter 100ms fall 1 rise 1";

/// HAProxy, which gives each connection to one server and does not read it.
pub struct HaProxy {
    _process: Process,
    port: Port,
    _directory: TempDir,
}

impl HaProxy {
    /// It checks nothing. `balance` is one of its algorithms, such as `roundrobin`.
    pub fn over(servers: &[Server], balance: &str) -> Self {
        Self::start(servers, &format!("balance {balance}"))
    }

    /// Every server counts as up until its first check.
    pub fn with_role_check(servers: &[Server]) -> Self {
        Self::start(servers, ROLE_CHECK)
    }

    fn start(servers: &[Server], settings: &str) -> Self {
        let (port, directory) = (Port::reserve(), TempDir::new().unwrap());
        // `random` draws from a hash ring, which is uneven at a low weight.
        let line = |it: &Server| format!("  server s{} {} weight 100\n", it.port(), it.address());
        let config = format!(
            "global\n  maxconn 400\n  nbthread 1\n\
             listen locks\n  bind 127.0.0.1:{}\n  mode tcp\n  retries 0\n  \
             timeout connect 5s\n  timeout client 1m\n  timeout server 1m\n  {settings}\n{}",
            port.number,
            servers.iter().map(line).collect::<String>()
        );
        std::fs::write(directory.path().join("haproxy.cfg"), config).unwrap();
        // Debian puts it where only root's PATH looks.
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default());
        let mut command = Command::new("haproxy");
        command.args(["-db", "-q", "-f", "haproxy.cfg"]).env("PATH", path).current_dir(&directory);
        let mut process = Process::spawn(&mut command);
        eventually("HAProxy listens", || {
            assert!(process.is_running(), "HAProxy stopped");
            TcpStream::connect(("127.0.0.1", port.number)).is_ok()
        });
        Self { _process: process, port, _directory: directory }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port.number)
    }
}

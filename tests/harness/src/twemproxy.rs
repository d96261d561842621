use std::net::TcpStream;
use std::process::Command;

use tempfile::TempDir;

use crate::{Port, Process, Server, eventually};

/// twemproxy, which sends a script to the server of its first key, and hangs up on `HELLO`.
pub struct Twemproxy {
    _process: Process,
    ports: [Port; 2],
    _directory: TempDir,
}

impl Twemproxy {
    pub fn over(servers: &[Server]) -> Self {
        Self::with_config(servers, "")
    }

    /// `config` is one more setting of the pool.
    pub fn with_config(servers: &[Server], config: &str) -> Self {
        let (ports, directory) = ([(); 2].map(|()| Port::reserve()), TempDir::new().unwrap());
        let [port, statistics] = ports.each_ref().map(|port| port.number);
        let servers: String =
            servers.iter().map(|it| format!("    - {}:1\n", it.address())).collect();
        let pool = format!(
            "locks:\n  listen: 127.0.0.1:{port}\n  redis: true\n  hash: murmur\n  {config}\n  servers:\n{servers}"
        );
        std::fs::write(directory.path().join("pool.yml"), pool).unwrap();
        // Debian puts it where only root's PATH looks.
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default());
        let mut command = Command::new("nutcracker");
        command.args([
            "-c",
            "pool.yml",
            "-o",
            "log",
            "-a",
            "127.0.0.1",
            "-s",
            &statistics.to_string(),
        ]);
        let mut process = Process::spawn(command.env("PATH", path).current_dir(&directory));
        eventually("twemproxy listens", || {
            assert!(process.is_running(), "twemproxy stopped");
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        Self { _process: process, ports, _directory: directory }
    }

    pub fn port(&self) -> u16 {
        self.ports[0].number
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    /// The one of `servers` that has `key`.
    pub fn owner<'a>(&self, servers: &'a [Server], key: &str) -> &'a Server {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port())).unwrap();
        let ask = ["EVAL", "return redis.call('INFO', 'server')", "1", key];
        std::io::Write::write_all(&mut stream, &redis::Cmd::new().arg(&ask).get_packed_command())
            .unwrap();
        let info = redis::Parser::new().parse_value(stream).unwrap();
        let port = redis::from_redis_value::<redis::InfoDict>(info).unwrap().get("tcp_port");
        servers.iter().find(|server| Some(server.port()) == port).unwrap()
    }
}

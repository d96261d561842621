use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::process::Command;

use lock_harness::{Port, Server};

/// A child holds a copy of each of its parent's sockets from `fork` until `exec`.
#[test]
fn nothing_listens_on_a_reserved_port_while_other_threads_start_processes() {
    let start_processes =
        || (0..300).for_each(|_| assert!(Command::new("true").status().unwrap().success()));
    let starters = [(); 3].map(|()| std::thread::spawn(start_processes));
    while !starters.iter().all(|starter| starter.is_finished()) {
        let port = Port::reserve();
        assert!(TcpStream::connect(("127.0.0.1", port.number)).is_err(), "{}", port.number);
    }
    starters.into_iter().for_each(|starter| starter.join().unwrap());
}

#[test]
fn a_started_server_has_opened_every_socket() {
    let directory = tempfile::tempdir().unwrap();
    for round in 0..20 {
        let path = directory.path().join(round.to_string());
        let _server = Server::with_config(&format!("unixsocket {}", path.display()));
        UnixStream::connect(path).unwrap();
    }
}

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;

use crate::listener::Listener;

/// Marks a reply that the relay has made up.
const MADE_UP: &str = "made up:";

/// What a [`Relay`] does with a command.
pub enum Action {
    Pass,
    /// Gives these bytes in place of a reply.
    Answer(String),
    HangUp,
}

impl Action {
    /// Passes any command but a script whose keys are in several slots.
    pub fn unless_cross_slot(words: &[String]) -> Self {
        let slot = |key: &String| {
            let tag = key.split_once('{').and_then(|(_, rest)| Some(rest.split_once('}')?.0));
            let hashed = tag.filter(|tag| !tag.is_empty()).unwrap_or(key);
            crc16::State::<crc16::XMODEM>::calculate(hashed.as_bytes()) % 16384
        };
        let count = if words[0].starts_with("EVAL") { words[2].parse().unwrap() } else { 0 };
        match words.iter().skip(3).take(count).all(|key| slot(key) == slot(&words[3])) {
            true => Self::Pass,
            false => Self::error("CROSSSLOT Keys in request don't hash to the same slot"),
        }
    }

    pub fn error(text: &str) -> Self {
        Self::Answer(format!("-{text}\r\n"))
    }
}

type OnCommand = dyn Fn(&[String]) -> Action + Send + Sync;
type OnReply = dyn Fn(Vec<u8>) -> Vec<u8> + Send + Sync;

/// A proxy that reads the protocol, to behave as some hosted Redis does.
pub struct Relay(Listener);

impl Relay {
    /// `on_command` is given each command's words.
    pub fn to(
        target: u16,
        on_command: impl Fn(&[String]) -> Action + Send + Sync + 'static,
    ) -> Self {
        Self::start(target, Arc::new(on_command), Arc::new(|reply| reply))
    }

    /// `on_reply` is given each whole reply or message.
    pub fn rewriting(
        target: u16,
        on_reply: impl Fn(Vec<u8>) -> Vec<u8> + Send + Sync + 'static,
    ) -> Self {
        Self::start(target, Arc::new(|_| Action::Pass), Arc::new(on_reply))
    }

    /// Answers these commands as a proxy does that does not know them.
    pub fn without(target: u16, commands: &'static [&str]) -> Self {
        Self::to(target, |words| match &*words[0] {
            name if commands.contains(&name) => {
                Action::error(&format!("ERR unknown command '{name}'"))
            }
            _ => Action::Pass,
        })
    }

    /// A proxy that has no RESP3, and wants a script's keys in one slot.
    pub fn by_slot(target: u16) -> Self {
        Self::to(target, |words| match &*words[0] {
            "HELLO" => Action::error("ERR unknown command 'HELLO'"),
            _ => Action::unless_cross_slot(words),
        })
    }

    fn start(target: u16, on_command: Arc<OnCommand>, on_reply: Arc<OnReply>) -> Self {
        Self(Listener::start(move |client| {
            let Ok(server) = TcpStream::connect(("127.0.0.1", target)) else { return };
            let (on_command, on_reply) = (on_command.clone(), on_reply.clone());
            pump(&client, &server, move |frame| forward(frame, &*on_command));
            pump(&server, &client, move |frame| {
                Some(made_up(&frame).unwrap_or_else(|| on_reply(frame)))
            });
        }))
    }

    pub fn port(&self) -> u16 {
        self.0.port
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }
}

pub(crate) fn words_of(command: &[u8]) -> Option<Vec<String>> {
    let words: Vec<Vec<u8>> =
        redis::from_redis_value(redis::parse_redis_value(command).ok()?).ok()?;
    Some(words.iter().map(|word| String::from_utf8_lossy(word).into()).collect())
}

/// An answer goes round by the server, as a script that echoes it, so that it keeps its place.
fn forward(command: Vec<u8>, on_command: &OnCommand) -> Option<Vec<u8>> {
    match on_command(&words_of(&command)?) {
        Action::Pass => Some(command),
        Action::Answer(answer) => {
            let echo = ["EVAL", "return ARGV[1]", "1", "any", &format!("{MADE_UP}{answer}")];
            Some(redis::Cmd::new().arg(&echo).get_packed_command())
        }
        Action::HangUp => None,
    }
}

fn made_up(reply: &[u8]) -> Option<Vec<u8>> {
    let (_, text) = str::from_utf8(reply).ok()?.strip_prefix('$')?.split_once("\r\n")?;
    Some(text.strip_prefix(MADE_UP)?.strip_suffix("\r\n")?.into())
}

/// Closes both sockets when either closes, or when `change` gives nothing.
fn pump(
    from: &TcpStream,
    to: &TcpStream,
    change: impl Fn(Vec<u8>) -> Option<Vec<u8>> + Send + 'static,
) {
    let (mut from, mut to) = (BufReader::new(from.try_clone().unwrap()), to.try_clone().unwrap());
    let _ = to.set_nodelay(true);
    std::thread::spawn(move || {
        loop {
            let mut frame = Vec::new();
            let changed = read_frame(&mut from, &mut frame).ok().and_then(|()| change(frame));
            if changed.is_none_or(|frame| to.write_all(&frame).is_err()) {
                break;
            }
        }
        let _ = (from.get_ref().shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    });
}

pub(crate) fn read_frame(from: &mut impl BufRead, frame: &mut Vec<u8>) -> io::Result<()> {
    let start = frame.len();
    from.read_until(b'\n', frame)?;
    let (&kind, rest) = frame[start..].split_first().ok_or(io::ErrorKind::UnexpectedEof)?;
    let count = String::from_utf8_lossy(rest).trim().parse::<u64>().ok();
    match (kind, count) {
        (b'$' | b'=', Some(length)) => from.take(length + 2).read_to_end(frame).map(drop),
        (b'*' | b'>' | b'~', Some(count)) => (0..count).try_for_each(|_| read_frame(from, frame)),
        (b'%', Some(count)) => (0..2 * count).try_for_each(|_| read_frame(from, frame)),
        _ => Ok(()),
    }
}

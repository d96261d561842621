use std::net::TcpStream;
use std::thread::JoinHandle;

use lock_harness::{PATIENCE, Process, eventually};
use serde_json::Value;
use ureq::Agent;

pub fn agent() -> Agent {
    let config = Agent::config_builder().http_status_as_error(false).proxy(None);
    config.timeout_global(Some(PATIENCE)).build().into()
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub text: String,
}

/// An example that serves HTTP.
pub struct Service {
    pub process: Process,
    pub url: String,
}

impl Service {
    pub fn once_listening(process: Process) -> Self {
        loop {
            if let Some(url) = process.line().strip_prefix("Listening on ") {
                return Self { process, url: url.into() };
            }
        }
    }

    pub fn post(&self, path: &str, form: &[(&str, &str)]) -> Answer {
        post(&self.url, path, form)
    }

    /// Sends the request from another thread.
    pub fn post_later(&self, path: &str, form: &[(&str, &str)]) -> JoinHandle<Answer> {
        let (url, path) = (self.url.clone(), path.to_owned());
        let form: Vec<_> =
            form.iter().map(|&(name, text)| (name.to_owned(), text.to_owned())).collect();
        std::thread::spawn(move || post(&url, &path, &form))
    }

    pub fn connect(&self) -> std::io::Result<TcpStream> {
        TcpStream::connect(self.url.strip_prefix("http://").unwrap())
    }

    /// Waits until it has acted on a signal to stop.
    #[track_caller]
    pub fn await_closed_port(&self) {
        eventually("it takes no more connections", || self.connect().is_err());
    }

    pub fn json(&self, path: &str) -> Value {
        let response = agent().get(format!("{}{path}", self.url)).call().unwrap();
        serde_json::from_reader(response.into_body().into_reader()).unwrap()
    }
}

fn post<S: AsRef<str>>(url: &str, path: &str, form: &[(S, S)]) -> Answer {
    let fields = form.iter().map(|(name, text)| (name, text));
    let mut response = agent().post(format!("{url}{path}")).send_form(fields).unwrap();
    Answer {
        status: response.status().as_u16(),
        text: response.body_mut().read_to_string().unwrap(),
    }
}

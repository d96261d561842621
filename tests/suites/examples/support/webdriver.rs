use std::path::PathBuf;
use std::process::Command;

use lock_harness::Process;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::http::agent;

/// A headless Chromium, driven through chromedriver.
pub struct Browser {
    session: String,
    _driver: Process,
    _profile: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let binary = find(&["chromium", "chromium-browser", "google-chrome"]);
        let driver = Process::spawn(Command::new(find(&["chromedriver"])).arg("--port=0"));
        let port = loop {
            if let Some((_, port)) = driver.line().split_once("started successfully on port ") {
                break port.trim_end_matches('.').to_owned();
            }
        };
        let profile = TempDir::new().unwrap();
        let profile_flag = format!("--user-data-dir={}", profile.path().display());
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            &profile_flag,
        ];
        // Chromium will not start as root with its sandbox on.
        if Command::new("id").arg("-u").output().unwrap().stdout == b"0\n" {
            args.push("--no-sandbox");
        }
        let options = json!({ "goog:chromeOptions": { "binary": binary, "args": args } });
        let sessions = format!("http://127.0.0.1:{port}/session");
        let created = post(&sessions, &json!({ "capabilities": { "alwaysMatch": options } }));
        let session = format!("{sessions}/{}", created["sessionId"].as_str().unwrap());
        Self { session, _driver: driver, _profile: profile }
    }

    pub fn open(&self, url: &str) {
        post(&format!("{}/url", self.session), &json!({ "url": url }));
    }

    pub fn fill(&self, selector: &str, text: &str) {
        let element = self.element(selector);
        post(&format!("{element}/clear"), &json!({}));
        post(&format!("{element}/value"), &json!({ "text": text }));
    }

    pub fn click(&self, selector: &str) {
        post(&format!("{}/click", self.element(selector)), &json!({}));
    }

    /// The text of each visible match.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script = "return [...document.querySelectorAll(arguments[0])]
            .filter((element) => element.checkVisibility()).map((element) => element.innerText)";
        let call = json!({ "script": script, "args": [selector] });
        serde_json::from_value(post(&format!("{}/execute/sync", self.session), &call)).unwrap()
    }

    fn element(&self, selector: &str) -> String {
        let elements = format!("{}/element", self.session);
        let found = post(&elements, &json!({ "using": "css selector", "value": selector }));
        // The WebDriver standard fixes this name.
        format!("{elements}/{}", found["element-6066-11e4-a52e-4f735466cecf"].as_str().unwrap())
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = agent().delete(&self.session).call();
    }
}

fn post(url: &str, body: &Value) -> Value {
    let response = agent().post(url).content_type("application/json").send(body.to_string());
    let (head, body) = response.unwrap().into_parts();
    let mut reply: Value = serde_json::from_reader(body.into_reader()).unwrap();
    assert!(head.status.is_success(), "chromedriver: {}", reply["value"]["message"]);
    reply["value"].take()
}

fn find(names: &[&str]) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path)
        .flat_map(|directory| names.iter().map(move |name| directory.join(name)))
        .find(|candidate| candidate.is_file())
        .unwrap_or_else(|| panic!("the browser test needs {} on PATH", names.join(" or ")))
}

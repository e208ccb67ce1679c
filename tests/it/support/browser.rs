//! Headless Chromium, driven over WebDriver. It can resolve no name, so it stays on loopback.

use std::fs::{self, File};
use std::path::Path;
use std::process::Child;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{JSON, Shell, eventually, has};

const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    driver: Child,
    shell: Shell,
    session: String,
}

impl Browser {
    /// `None`, after saying that the test is skipped, if there is no Chromium.
    pub fn start() -> Option<Self> {
        if !(has("chromedriver") && has("chromium")) {
            return None;
        }
        let shell = Shell::new();
        let log = File::create(shell.path("driver.log")).unwrap();
        let mut command = shell.command("exec chromedriver --port=0");
        let driver = command.stdout(log).spawn().unwrap();
        let port = eventually("chromedriver to listen", || {
            let log = fs::read_to_string(shell.path("driver.log")).unwrap();
            let rest = log.split_once("successfully on port ")?.1;
            Some(rest.split_once('.')?.0.to_owned())
        });
        let mut flags = Vec::from(FLAGS.map(String::from));
        flags.push(format!(
            "--user-data-dir={}",
            shell.path("profile").display()
        ));
        flags.extend(
            rustix::process::geteuid()
                .is_root()
                .then(|| "--no-sandbox".into()),
        );
        let options = json!({"binary": shell.ok("command -v chromium"), "args": flags});
        let wanted =
            json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}});
        let mut browser = Self {
            driver,
            shell,
            session: format!("http://127.0.0.1:{port}/session"),
        };
        let started = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", started["sessionId"].as_str().unwrap());
        Some(browser)
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({"url": url}));
    }

    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.post(&(self.element(selector) + "/value"), json!({"text": text}));
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.post(&(self.element(selector) + "/click"), json!({}));
    }

    /// Clicks, and waits for the next page.
    #[track_caller]
    pub fn follow(&self, selector: &str) {
        self.evaluate("window.isOld = true");
        self.click(selector);
        eventually("the next page", || {
            let is_new = self.evaluate("!window.isOld && document.readyState == 'complete'");
            (is_new == true).then_some(())
        });
    }

    /// What a person would read in each element that matches.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        serde_json::from_value(self.evaluate(&(all + ".map(it => it.innerText)"))).unwrap()
    }

    #[track_caller]
    pub fn shows(&self, selector: &str, words: &str) {
        let text = self.texts(selector).join("\n");
        assert!(text.contains(words), "no {words:?} in {selector}:\n{text}");
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        let script = json!({"script": format!("return {expression}"), "args": []});
        self.post("/execute/sync", script)
    }

    /// What the page's policy blocked, and other errors, since the last call.
    pub fn complaints(&self) -> Value {
        self.post("/se/log", json!({"type": "browser"}))
    }

    /// Saves the page as on a dark phone and a light desktop, and asserts that it fits each.
    #[track_caller]
    pub fn photograph(&self, name: &str) {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("screenshots");
        fs::create_dir_all(&folder).unwrap();
        for (scheme, width) in [("dark", 375), ("light", 1280)] {
            let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
            self.devtools("Emulation.setEmulatedMedia", json!({"features": features}));
            self.resize(width, 600);
            let size = |side| self.evaluate(&format!("document.documentElement.scroll{side}"));
            assert_eq!(size("Width"), width, "{name} scrolls sideways");
            self.resize(width, size("Height").as_u64().unwrap().min(3000));
            let shot = self.devtools("Page.captureScreenshot", json!({}));
            let png = BASE64_STANDARD.decode(shot["data"].as_str().unwrap());
            fs::write(folder.join(format!("{name}-{scheme}.png")), png.unwrap()).unwrap();
        }
    }

    fn resize(&self, width: u64, height: u64) {
        let screen =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", screen);
    }

    fn devtools(&self, command: &str, params: Value) -> Value {
        self.post(
            "/goog/cdp/execute",
            json!({"cmd": command, "params": params}),
        )
    }

    #[track_caller]
    fn element(&self, selector: &str) -> String {
        let found = self.post(
            "/element",
            json!({"using": "css selector", "value": selector}),
        );
        let id = found.as_object().unwrap().values().next().unwrap();
        format!("/element/{}", id.as_str().unwrap())
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        self.shell.write("command.json", body.to_string());
        let arguments = format!("{JSON} -d @command.json {}{path}", self.session);
        let mut reply = self.shell.curl(&arguments).is(200).json();
        reply["value"].take()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Ending the session ends Chromium.
        self.shell
            .run(&format!("curl -sm 30 -X DELETE {}", self.session));
        let _ = self.driver.kill().and_then(|()| self.driver.wait());
    }
}

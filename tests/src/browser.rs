//! Headless Chromium with no network, driven through its debugging pipe.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

pub struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    session: Value,
    last_id: u64,
    _folder: tempfile::TempDir,
}

impl Browser {
    pub fn open(html: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let page = folder.path().join("page.html");
        std::fs::write(&page, html).unwrap();
        let script = r#"exec "$0" --no-sandbox --disable-gpu --remote-debugging-pipe --window-size=1280,720 \
            --user-data-dir="$1" 3<&0 4>&1 </dev/null &>/dev/null"#;
        let mut command = Command::new("unshare");
        command.args([
            "--net",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
            "bash",
            "-c",
            script,
        ]);
        command
            .arg(crate::tool("chromium-headless-shell"))
            .arg(folder.path());
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self {
            process,
            replies,
            session: Value::Null,
            last_id: 0,
            _folder: folder,
        };
        let target = browser.call(
            "Target.createTarget",
            json!({"url": format!("file://{}", page.display())}),
        );
        browser.session = browser.call(
            "Target.attachToTarget",
            json!({"targetId": target["targetId"], "flatten": true}),
        )["sessionId"]
            .take();
        browser.wait_for_page();
        browser
    }

    fn wait_for_page(&mut self) {
        crate::eventually(60, || {
            let state =
                self.eval("location.protocol + document.readyState + (window.isLeaving ?? '')");
            (state == "file:complete")
                .then_some(())
                .ok_or(state.to_string())
        });
    }

    pub fn reload(&mut self) {
        self.eval("window.isLeaving = true");
        self.call("Page.reload", json!({}));
        self.wait_for_page();
    }

    pub fn resize(&mut self, width: u32, height: u32) {
        let metrics =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", metrics);
    }

    fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.last_id += 1;
        let mut request = json!({"id": self.last_id, "method": method, "params": parameters});
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        write!(self.process.stdin.as_ref().unwrap(), "{request}\0").unwrap();
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "Chromium has exited");
            let mut reply: Value = serde_json::from_slice(&bytes).unwrap();
            if reply["id"] == self.last_id {
                assert!(
                    reply["result"]["exceptionDetails"].is_null(),
                    "{request}: {reply}"
                );
                return reply["result"].take();
            }
        }
    }

    pub fn eval(&mut self, expression: &str) -> Value {
        self.call(
            "Runtime.evaluate",
            json!({"expression": expression, "returnByValue": true}),
        )["result"]["value"]
            .take()
    }

    /// With the mouse, in the middle of the first element that matches.
    pub fn click(&mut self, selector: &str) {
        self.eval(&format!(
            "document.querySelector({selector:?}).scrollIntoView({{block: 'nearest'}})"
        ));
        let middle = self.eval(&format!(
            "(box => [box.x + box.width / 2, box.y + box.height / 2])(document.querySelector({selector:?}).getBoundingClientRect())"
        ));
        for event in ["mousePressed", "mouseReleased"] {
            let press = json!({"type": event, "x": middle[0], "y": middle[1], "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", press);
        }
    }

    pub fn type_text(&mut self, text: &str) {
        self.call("Input.insertText", json!({"text": text}));
    }

    pub fn prefer_colours(&mut self, scheme: &str) {
        self.call(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    /// Saves one if `SCREENSHOTS` names a folder.
    pub fn screenshot(&mut self, name: &str) {
        let Some(folder) = std::env::var_os("SCREENSHOTS") else {
            return;
        };
        let image = self.call("Page.captureScreenshot", json!({}));
        std::fs::write(
            Path::new(&folder).join(name),
            STANDARD.decode(image["data"].as_str().unwrap()).unwrap(),
        )
        .unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

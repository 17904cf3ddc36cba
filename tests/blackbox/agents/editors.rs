//! Real agents, started as editors start them.

use std::process::Stdio;

use serde_json::{Value, json};

use super::{Agent, KEY_BODY};
use crate::support::*;

impl Agent {
    /// The protocol's reference client starts it by the setting for Zed.
    #[track_caller]
    pub(super) fn assert_works_for_an_editor(&self) {
        let setting: Value = serde_json::from_str(&self.world.host("$APPBOX editor zed")).unwrap();
        let server = &setting["agent_servers"][format!("{} (appbox)", self.kind.name)];
        let words = [&server["command"]].into_iter().chain(server["args"].as_array().unwrap());
        let command: Vec<String> = words.map(Value::to_string).collect();
        let line = format!("{} {} | tee heard", self.world.install_editor(), command.join(" "));
        self.tool_call_by(&line, "env").has("APPBOX_APP=").lacks(KEY_BODY);
        self.world.read("heard").has("\"tool_call").has("end_turn").lacks("onHost");
    }

    /// In an editor it makes no tool call with its default model, so `settings` name another.
    pub(super) fn with_model_in(&self, settings: &str, work: impl Fn(&Self)) {
        let file = format!("~/.var/app/{}/{settings}", self.kind.name);
        let file =
            self.world.write(file, r#"{ "model": "openrouter/anthropic/claude-sonnet-4.5" }"#);
        work(self);
        std::fs::remove_file(file).unwrap();
    }

    /// VS Code's panel speaks to claude in lines of JSON.
    #[track_caller]
    pub(super) fn assert_works_for_the_panel(&self) {
        let setting: Value =
            serde_json::from_str(&self.world.host("$APPBOX editor vscode")).unwrap();
        self.provider.will_run("env > proof.txt");
        let flags =
            "--output-format stream-json --input-format stream-json --verbose --allowedTools Bash";
        let line =
            format!("{} /extension/claude {flags}", setting["claudeCode.claudeProcessWrapper"]);
        let mut app = self.shell(&line).stdin(Stdio::piped()).start();
        let prompt = json!({ "type": "user", "message": { "role": "user", "content": "do it" } });
        app.send_line(prompt);
        app.expect(Provider::DONE);
        assert_eq!(app.finish().status, 0);
        self.world.read("proof.txt").has("APPBOX_APP=claude").lacks(KEY_BODY);
    }
}

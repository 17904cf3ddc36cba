//! Looking at a project's files and checkpoints.

use std::process::Command;

use serde_json::Value;

use super::{Run, World};

pub const CHECKPOINT: &[&str] = &["--checkpoint"];

impl World {
    /// Each path of the project outside `.git`, with its kind, its mode and its content's hash.
    pub fn tree(&self) -> String {
        let script = "list() { find . -path ./.git -prune -o \"$@\" | LC_ALL=C sort; }
            list -printf '%p %y %m %l\\n'; list -type f -exec sha256sum {} +";
        // As root of a user namespace, so that no mode is in the way.
        self.staged(script).ok().stdout
    }

    /// One word for each change: its first letter, any marks, and its path. `*` marks what the host
    /// would run, `!` what has changed since the run, and `?` what is not saved.
    pub fn changes(&self, more: &[&str]) -> String {
        let describe = |change: &Value| {
            let marks = [
                (change["host_would_run"] == true, "*"),
                (change["changed_since_run"] == true, "!"),
                (change["not_saved"].is_string(), "?"),
            ];
            let marks: String = marks.iter().filter(|(is_so, _)| *is_so).map(|it| it.1).collect();
            let [verb, path] = ["change", "path"].map(|key| change[key].as_str().unwrap());
            format!("{}{marks}:{path}", &verb[..1])
        };
        let all = self.json(&[&["changes"], more].concat());
        all.as_array().unwrap().iter().map(describe).collect::<Vec<_>>().join(" ")
    }

    /// Each as its id and its kind.
    pub fn checkpoints(&self) -> String {
        let all = self.json(&["changes", "--list"]);
        let describe = |it: &Value| format!("{}:{}", it["id"], it["kind"].as_str().unwrap());
        all.as_array().unwrap().iter().map(describe).collect::<Vec<_>>().join(" ")
    }

    pub fn undo(&self, more: &[&str]) -> Command {
        self.appbox(&[&["undo", "-y"], more].concat())
    }
}

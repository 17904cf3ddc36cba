//! Programs from snaps. `snap run` needs privileges, so a wrapper starts the program itself.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use super::ToolFinder;
use crate::machine::{read_real, resolve_existing};
use crate::text::shown_word;
use crate::tree::SETTINGS_LIMIT;

pub(super) const WHY: &str = "for a snap on your PATH";

type Variables = BTreeMap<String, serde_json::Value>;

/// `meta/snap.yaml`.
#[derive(Deserialize)]
struct Snap {
    base: Option<String>,
    #[serde(default)]
    environment: Variables,
    apps: BTreeMap<String, App>,
}

#[derive(Deserialize)]
struct App {
    command: String,
    #[serde(default)]
    environment: Variables,
}

pub(super) fn is_launcher(link: &Path, real: &Path) -> bool {
    real.ends_with("bin/snap") && link.parent().is_some_and(|dir| dir.ends_with("snap/bin"))
}

impl ToolFinder<'_> {
    /// `link` is `SNAP.APP` or `SNAP` in snap's `bin`, or an alias for one.
    pub(super) fn add_snap(&mut self, link: &Path) -> Option<()> {
        let (name, snaps) = (link.file_name()?.to_str()?, link.parent()?.parent()?);
        let alias = link
            .read_link()
            .ok()
            .filter(|target| target.is_relative() && target.iter().count() == 1);
        let full_name = alias.as_deref().map_or(Some(name), Path::to_str)?;
        let (snap, app) = full_name.split_once('.').unwrap_or((full_name, full_name));
        let current = snaps.join(snap).join("current");
        self.note(&snaps.join(snap));
        let dir = resolve_existing(&current)?.real;
        let text = read_real(&dir.join("meta/snap.yaml"), SETTINGS_LIMIT).ok()?;
        let Snap { base, environment, mut apps } = serde_saphyr::from_slice(&text).ok()?;
        let app = apps.remove(app)?;
        if self.machine.programs_named(name.as_ref()).next()? != link {
            return Some(());
        }

        self.show_trusted(&current, WHY);
        let base = snaps.join(base.as_deref().unwrap_or("core"));
        self.note(&base);
        self.show_trusted(&base.join("current"), WHY);
        let (dir, snap) = (shown_word(&dir), shown_word(snap));
        let mut script = format!(
            "#!/bin/sh\nexport SNAP={dir} SNAP_NAME={snap} SNAP_INSTANCE_NAME={snap}\n\
             export SNAP_USER_DATA=\"$HOME\"/snap/{snap}/current SNAP_USER_COMMON=\"$HOME\"/snap/{snap}/common\n"
        );
        // snapd expands variables in these values, and nothing else.
        let quoted =
            |text: &str| format!("\"{}\"", text.replace(['"', '`', '\\'], "").replace("$(", "("));
        for (name, value) in environment.iter().chain(&app.environment) {
            let value = value.as_str().map_or(value.to_string(), Into::into);
            script += &format!("export {}={}\n", shown_word(name), quoted(&value));
        }
        let words: Vec<String> =
            app.command.trim_start_matches("$SNAP/").split(' ').map(quoted).collect();
        script += &format!("exec \"$SNAP\"/{} \"$@\"\n", words.join(" "));
        self.tools.wrappers.insert(name.into(), script);
        Some(())
    }
}

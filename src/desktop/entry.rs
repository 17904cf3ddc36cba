//! An app's entry in the desktop's menu.

use std::path::Path;

use super::original::{MAIN_GROUP, Original};
use super::{MARK, exec_line};
use crate::names::AppName;
use crate::policy::Policy;
use crate::text::shown;

/// What is taken from the host's entry, in every language. No other key could start a program.
const DESCRIPTIVE: [&str; 5] = ["GenericName", "Comment", "Keywords", "Categories", "OnlyShowIn"];
const OF_GRAPHICAL_APPS: [&str; 3] = ["MimeType", "StartupNotify", "StartupWMClass"];
const ICON_COLOURS: [&str; 6] = ["1c71d8", "26a269", "c64600", "a51d2d", "613583", "63452c"];

pub struct Entry<'a> {
    pub appbox: &'a Path,
    pub policy: &'a Policy,
    /// The name of the app's program.
    pub program: &'a str,
    pub original: Option<Original>,
}

impl Entry<'_> {
    pub fn original_icon(&self) -> Option<&str> {
        self.original.as_ref()?.value(MAIN_GROUP, "Icon").filter(|icon| !icon.is_empty())
    }

    /// `None` if appbox's own path is one that an entry cannot express.
    pub fn text(&self, own_icon: &Path) -> Option<String> {
        let Policy { app, summary, desktop, .. } = self.policy;
        let mut lines = vec![MARK.into(), format!("[{MAIN_GROUP}]"), "Type=Application".into()];
        // The host's entry stays in the menu, and runs the program with no box.
        let suffix =
            if app.as_str() == self.program { "appbox".into() } else { format!("appbox: {app}") };
        let names = self.copied(MAIN_GROUP, &["Name"]);
        let has = |lines: &[String], key: &str| lines.iter().any(|line| line.starts_with(key));
        lines.extend(names.iter().map(|line| format!("{line} ({suffix})")));
        lines.extend((!has(&lines, "Name=")).then(|| format!("Name={app}")));
        lines.extend(self.copied(MAIN_GROUP, &DESCRIPTIVE));
        let summary = summary.as_deref().filter(|_| !has(&lines, "Comment="));
        lines.extend(summary.map(|summary| format!("Comment={}", string(summary.trim()))));
        lines.push(format!(
            "Icon={}",
            self.original_icon().map_or_else(|| string(&own_icon.to_string_lossy()), printable)
        ));

        let has_terminal =
            !desktop.is_graphical || self.original.iter().any(|entry| entry.is("Terminal"));
        lines.extend([format!("Terminal={has_terminal}"), "DBusActivatable=false".into()]);
        if desktop.is_graphical {
            lines.extend(self.copied(MAIN_GROUP, &OF_GRAPHICAL_APPS));
            let arguments = self.arguments(MAIN_GROUP).unwrap_or_else(|| self.file_code());
            lines.push(self.exec(MAIN_GROUP, &arguments)?);
            lines.extend(self.actions());
        } else {
            lines.push(self.exec(MAIN_GROUP, &[])?);
        }
        Some(lines.join("\n") + "\n")
    }

    fn copied(&self, group: &str, wanted: &[&str]) -> Vec<String> {
        let keys = self.original.iter().flat_map(|entry| entry.keys(group));
        let is_wanted = |key: &str| {
            key.chars().all(|c| c.is_ascii_graphic())
                && key.split('[').next().is_some_and(|name| wanted.contains(&name))
        };
        let keys = keys.filter(|(key, value)| is_wanted(key) && !value.is_empty());
        keys.map(|(key, value)| format!("{key}={}", printable(value))).collect()
    }

    fn original_words(&self, group: &str) -> Option<Vec<String>> {
        exec_line::words(self.original.as_ref()?.value(group, "Exec")?)
    }

    /// Those that the manifest's command doesn't have already. `None` if it runs another program.
    fn arguments(&self, group: &str) -> Option<Vec<String>> {
        let (words, main) = (self.original_words(group)?, self.original_words(MAIN_GROUP)?);
        let (runs, arguments) = exec_line::command(&words)?;
        // As with NAME-stable.
        let is_variant = runs.starts_with(self.program) && runs == exec_line::command(&main)?.0;
        let fixed = self.policy.command.get(1..).unwrap_or_default();
        (runs == self.program || is_variant)
            .then(|| arguments.iter().filter(|word| !fixed.contains(word)).cloned().collect())
    }

    /// For when the host's entry, if there is one, starts the program in some other way.
    fn file_code(&self) -> Vec<String> {
        let words = self.original_words(MAIN_GROUP).unwrap_or_default();
        let code = words.into_iter().find(|word| ["%f", "%F", "%u", "%U"].contains(&word.as_str()));
        vec![code.unwrap_or("%F".into())]
    }

    /// Those that run another program than the app's are left out.
    fn actions(&self) -> Vec<String> {
        let listed = self.original.as_ref().and_then(|entry| entry.value(MAIN_GROUP, "Actions"));
        let (mut ids, mut lines) = (Vec::new(), Vec::new());
        for id in listed.unwrap_or_default().split(';') {
            let group = format!("Desktop Action {id}");
            let described = self.copied(&group, &["Name", "Icon"]);
            let is_fit = id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
                && !ids.contains(&id)
                && described.iter().any(|line| line.starts_with("Name="));
            if let Some(exec) = self
                .arguments(&group)
                .filter(|_| is_fit)
                .and_then(|words| self.exec(&group, &words))
            {
                ids.push(id);
                lines.extend([format!("\n[{group}]")].into_iter().chain(described).chain([exec]));
            }
        }
        let key = (!ids.is_empty()).then(|| format!("Actions={};", ids.join(";")));
        key.into_iter().chain(lines).collect()
    }

    fn exec(&self, group: &str, arguments: &[String]) -> Option<String> {
        let appbox = self.appbox.to_str().filter(|path| !path.contains(char::is_control))?;
        // Launchers look for the program before they undo `%%`, and the format forbids `=` in it.
        let through_shell =
            if appbox.contains(['%', '=']) { r#"/bin/sh -c "exec \\"\\$@\\"" sh "# } else { "" };
        let (mut has_files, mut skipped, mut written) = (false, 0, String::new());
        for word in arguments {
            // `--files` would take it for one of the launcher's.
            let is_late_path = has_files && word.contains('/');
            if let Some(word) = exec_line::argument(word, &mut has_files).filter(|_| !is_late_path)
            {
                skipped += usize::from(!has_files);
                written += &format!(" {word}");
            }
        }
        let files = match skipped {
            _ if !has_files => String::new(),
            0 => " --files".into(),
            _ => format!(" --files={skipped}"),
        };
        let variables = exec_line::variable_flags(&self.original_words(group).unwrap_or_default());
        Some(format!(
            "Exec={through_shell}{} run{variables}{files} {}{written}",
            exec_line::quoted(appbox),
            self.policy.app
        ))
    }
}

fn string(text: &str) -> String {
    shown(text).replace('\\', "\\\\")
}

fn printable(value: &str) -> String {
    value.replace(char::is_control, " ")
}

/// A box with the app's initial on it.
pub fn icon(app: &AppName) -> String {
    let colour = ICON_COLOURS[crate::text::stable_hash(app.as_str()) as usize % ICON_COLOURS.len()];
    include_str!("../../share/icon.svg")
        .replace("COLOUR", colour)
        .replace("INITIAL", &app.as_str()[..1].to_ascii_uppercase())
}

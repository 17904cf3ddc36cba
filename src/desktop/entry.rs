//! An app's entry in the desktop's menu.

use std::path::Path;

use super::MARK;
use crate::names::AppName;
use crate::text::shown;

/// `None` if appbox's own path is one that an entry cannot express.
pub fn text(appbox: &Path, app: &AppName, summary: Option<&str>) -> Option<String> {
    let appbox = appbox.to_str().filter(|path| !path.contains(char::is_control))?;
    let comment =
        summary.map(|summary| format!("Comment={}\n", shown(summary.trim()).replace('\\', "\\\\")));
    // Launchers look for the program before they undo `%%`, and the format forbids `=` in it.
    let through_shell =
        if appbox.contains(['%', '=']) { r#"/bin/sh -c "exec \\"\\$@\\"" sh "# } else { "" };
    Some(format!(
        "{MARK}\n[Desktop Entry]\nType=Application\nName={app}\n{}Exec={through_shell}{} run {app}\nTerminal=true\n",
        comment.unwrap_or_default(),
        argument(appbox),
    ))
}

/// Escaped twice: as a quoted argument, and then as a string.
fn argument(text: &str) -> String {
    let escaped = text.chars().map(|c| match c {
        '\\' => r"\\\\".into(),
        '"' | '`' | '$' => format!(r"\\{c}"),
        '%' => "%%".into(),
        _ => c.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

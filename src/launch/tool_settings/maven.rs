//! Maven's `settings.xml`, without its servers' logins, proxies and properties.

use std::collections::BTreeSet;

use roxmltree::Node;

use crate::credentials;

const AT_THE_TOP: [&str; 6] =
    ["activeProfiles", "interactiveMode", "mirrors", "offline", "pluginGroups", "profiles"];
const IN_A_PROFILE: [&str; 4] = ["activation", "id", "pluginRepositories", "repositories"];
const MAX_DEPTH: usize = 16;

/// `None` if it is malformed.
pub fn allowed(text: &str, left_out: &mut BTreeSet<String>) -> Option<String> {
    let document = roxmltree::Document::parse(text).ok()?;
    let inner = children_of(document.root_element(), 1, left_out);
    Some(if inner.is_empty() { inner } else { format!("<settings>\n{inner}</settings>\n") })
}

fn children_of(parent: Node<'_, '_>, depth: usize, left_out: &mut BTreeSet<String>) -> String {
    let (mut text, indent) = (String::new(), "  ".repeat(depth));
    for element in parent.children().filter(|node| node.is_element() && depth < MAX_DEPTH) {
        let name = element.tag_name().name();
        let is_allowed = match parent.tag_name().name() {
            "profile" => IN_A_PROFILE.contains(&name),
            _ => depth > 1 || AT_THE_TOP.contains(&name),
        };
        if !is_allowed {
            left_out.insert(name.into());
        } else if element.children().any(|node| node.is_element()) {
            text += &format!(
                "{indent}<{name}>\n{}{indent}</{name}>\n",
                children_of(element, depth + 1, left_out)
            );
        } else {
            let value: String =
                element.children().filter(Node::is_text).filter_map(|it| it.text()).collect();
            let value = credentials::without_tokens(value.trim())
                .replace('&', "&amp;")
                .replace('<', "&lt;");
            text += &format!("{indent}<{name}>{value}</{name}>\n");
        }
    }
    text
}

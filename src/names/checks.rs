//! For the fuzzer.

use super::host::{Host, Target};
use super::host_rule::HostRule;
use super::request::RequestLine;
use super::url::WebUrl;

/// What is judged, what is shown and what is passed on are one and the same.
pub fn host_and_url(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Ok(host) = text.parse::<Host>() {
        assert_eq!(host.to_string().parse().ok(), Some(host));
    }
    if let Ok(target) = Target::with_default_port(&text, 80) {
        assert_eq!(target.to_string().parse().ok(), Some(target));
    }
    let request = RequestLine::new("GET", &text, false);
    if let Some(rule) = request.as_rule("a.test").and_then(|it| HostRule::with_requests(&it).ok()) {
        let target = "a.test:443".parse().expect("a valid target");
        assert!(
            rule.allows_request(&target, &request) && rule.denies_request(&target, &request),
            "{rule}"
        );
    }
    let base: WebUrl = "https://a.test/dir/file?query".parse().expect("a valid address");
    for url in [text.parse(), base.join(&text)].into_iter().flatten() {
        let spelt = url.to_string();
        assert!(spelt.bytes().all(|byte| byte.is_ascii_graphic()), "{spelt:?}");
        assert!(!url.authority().contains(['@', '\\', '/', '?', '#', '%']), "{spelt:?}");
        assert_ne!(url.callback_port(), Some(0));
        assert_eq!(spelt.parse().ok(), Some(url));
    }
}

use proptest::prelude::*;

use super::*;

const NAME: &str = "[a-z][a-z0-9-]{0,8}(\\.[a-z][a-z0-9]{0,5}){1,3}";
const RULE: &str = "(\\*|(\\*\\.)?[ab](\\.[ab]){0,2}|1\\.1\\.1\\.1)(:(22|80|443))?";
const TARGET: &str = "([ab](\\.[ab]){0,3}|1\\.1\\.1\\.1):(22|80|443)";

fn rule(text: &str) -> HostRule {
    text.parse().unwrap()
}

fn target(text: &str) -> Target {
    Target::with_default_port(text, 443).unwrap()
}

#[test]
fn ports_and_addresses_mean_what_the_manual_says() {
    // The rule, the target, and whether the rule covers it as an allow and as a deny.
    for (text, asked, expected) in [
        ("a.test", "a.test:80", (true, true)),
        ("a.test", "a.test:22", (false, true)),
        ("a.test:22", "a.test:443", (false, false)),
        ("a.test", "b.a.test", (false, false)),
        ("*", "a.test", (true, true)),
        ("*", "1.1.1.1", (false, true)),
        ("1.1.1.1", "[::ffff:1.1.1.1]", (true, true)),
        ("2606:4700::1", "[2606:4700:0:0::1]:80", (true, true)),
        ("bücher.test", "XN--BCHER-KVA.test.", (true, true)),
        ("a.test", "ａ。test", (true, true)),
    ] {
        assert_eq!(
            (rule(text).allows(&target(asked)), rule(text).denies(&target(asked))),
            expected,
            "{text} {asked}"
        );
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn a_wildcard_covers_its_name_and_those_below_and_no_lookalike(name in NAME, label in "[a-z]{1,5}") {
        let wildcard = rule(&format!("*.{name}"));
        for (asked, expected) in [(name.clone(), true), (format!("{label}.{name}"), true), (format!("{label}{name}"), false), (format!("{name}.{label}-x"), false)] {
            prop_assert_eq!(wildcard.allows(&target(&asked)), expected);
            prop_assert_eq!(wildcard.denies(&target(&asked)), expected);
        }
    }

    #[test]
    fn case_and_a_trailing_dot_change_nothing(name in NAME, capitals: u64, dot in "\\.?") {
        let respelled: String = name.chars().enumerate().map(|(at, c)| if capitals >> at & 1 == 1 { c.to_ascii_uppercase() } else { c }).collect();
        prop_assert_eq!(target(&format!("{respelled}{dot}")), target(&name));
        prop_assert_eq!(rule(&format!("{respelled}{dot}")), rule(&name));
    }

    #[test]
    fn no_other_spelling_of_an_address_passes_for_a_name(parts in prop::collection::vec("0[0-7]{1,3}|0[xX][0-9a-fA-F]{0,8}|[0-9]{1,10}|[０-９]{1,3}", 1..5), dot in "\\.?") {
        let parsed = (parts.join(".") + &dot).parse::<Host>();
        prop_assert!(!matches!(parsed, Ok(Host::Name(_))));
    }

    #[test]
    fn whatever_parses_is_plain_and_parses_the_same_again(text in "[a-cA-C0-9.:*\\[\\]/@%_ \\-\0\nßİ。]{0,12}|\\PC{0,8}") {
        if let Ok(parsed) = text.parse::<HostRule>() {
            let written = parsed.to_string();
            prop_assert!(written.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b".:*[]_-".contains(&byte)));
            prop_assert_eq!(rule(&written), parsed);
        }
    }

    #[test]
    fn a_deny_covers_all_that_it_would_allow_or_claims_to_overrule(deny in RULE, allow in RULE, asked in TARGET) {
        let (deny, allow, asked) = (rule(&deny), rule(&allow), target(&asked));
        prop_assert!(!deny.allows(&asked) || deny.denies(&asked));
        prop_assert!(!(deny.overrules(&allow) && allow.allows(&asked)) || deny.denies(&asked));
    }
}

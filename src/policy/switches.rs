//! `env.stop_if_set`: the user's settings that choose another provider, in a way that appbox cannot follow.

use super::Policy;
use super::gateways::{Lookup, way_to_ignore};
use crate::error::{Error, Result};
use crate::manifest::{NetworkMode, Setting};
use crate::names::EnvName;
use crate::text::shown;

const OFF: [&str; 4] = ["0", "false", "no", "off"];

fn is_on(value: &str) -> bool {
    !OFF.contains(&&*value.to_lowercase())
}

impl Policy {
    pub(super) fn check_switches(&mut self, user: &dyn Lookup) {
        if self.network.value == NetworkMode::None {
            return;
        }
        for setting in &self.stop_if_set {
            match self.cure_if_set(setting, user) {
                Ok(None) => {}
                Ok(Some(cure)) => self.unhonoured.push(
                    Error::new(format!(
                        "your {} changes where or as whom {} sends its requests, and its box would not have that",
                        shown(setting.to_string()),
                        self.app
                    ))
                    .hint(cure),
                ),
                Err(error) => self.unhonoured.push(error),
            }
        }
    }

    fn cure_if_set(&self, setting: &Setting, user: &dyn Lookup) -> Result<Option<String>> {
        let app = &self.app;
        let is_settled =
            |name: &EnvName| self.chosen_variables.contains(name) || self.env.contains_key(name);
        let key = match setting {
            Setting::Variable(name) if is_settled(name) => return Ok(None),
            Setting::Variable(name) => {
                return Ok(user.variable(name).filter(|value| is_on(value)).map(|_| format!(
                    "pass it in, with the hosts and variables that go with it: appbox override {app} --env {name} --allow-host HOST; or go without it: {}",
                    way_to_ignore(app, [name])
                )));
            }
            Setting::InFile(key) => key,
        };
        let values = user.in_file(key)?;
        if !values.iter().any(|value| is_on(value)) {
            return Ok(None);
        }
        if key.is_in_project()
            && let Ok(name) = key.key.concat().parse::<EnvName>()
        {
            let is_exported = user.variable(&name).is_some_and(|value| values.contains(&value));
            return Ok((!is_exported && !is_settled(&name)).then(|| {
                format!(
                    "if you trust that value, export {name} with it; or go without it: {}",
                    way_to_ignore(app, [&name])
                )
            }));
        }
        Ok((!user.is_adopted(key)).then(|| format!(
            "bring it along with `{}`, and say where its key goes: appbox override {app} --secret KEY=HOST; or go without it: add {:?} to `env.stop_if_set` in the override of {app}",
            self.command_to_adopt(key),
            format!("!{setting}")
        )))
    }
}

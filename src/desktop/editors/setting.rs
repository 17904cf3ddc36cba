//! Each editor's way to name a command that speaks ACP.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::panel::Knowledge;
use crate::dirs::Dirs;
use crate::names::AppName;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Editor {
    Zed,
    Jetbrains,
    #[value(alias = "nvim")]
    Neovim,
    #[value(alias = "code")]
    Vscode,
}

impl Editor {
    /// As `appbox editor` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Zed => "zed",
            Self::Jetbrains => "jetbrains",
            Self::Neovim => "neovim",
            Self::Vscode => "vscode",
        }
    }

    /// Where it usually keeps the user's settings.
    pub fn settings_file(self, dirs: &Dirs) -> PathBuf {
        let config = dirs.config.with_file_name("");
        match self {
            Self::Zed => config.join("zed/settings.json"),
            Self::Jetbrains => dirs.home.join(".jetbrains/acp.json"),
            Self::Neovim => config.join("nvim/init.lua"),
            Self::Vscode => config.join("Code/User/settings.json"),
        }
    }

    /// The text that has it start each of `apps` with the program `appbox`.
    pub fn acp_setting(self, knowledge: &Knowledge, appbox: &str, apps: &[AppName]) -> String {
        if self == Self::Neovim {
            return lua_setting(&knowledge.plain_adapter, appbox, apps);
        }
        let mut servers = Map::new();
        for app in apps {
            let mut server = json!({ "command": appbox, "args": arguments(app) });
            if self == Self::Zed {
                server["type"] = "custom".into();
            }
            servers.insert(format!("{app} (appbox)"), server);
        }
        format!("{:#}", json!({ "agent_servers": Value::Object(servers) }))
    }
}

fn arguments(app: &AppName) -> [&str; 3] {
    ["run", "--acp", app.as_str()]
}

/// Neovim has two plugins for ACP.
fn lua_setting(plain_adapter: &str, appbox: &str, apps: &[AppName]) -> String {
    let (appbox, mut adapters, mut providers) = (lua_string(appbox), String::new(), String::new());
    for app in apps {
        let (name, words) =
            (lua_string(&format!("{app}_appbox")), arguments(app).map(lua_string).join(", "));
        adapters += &format!(
            r#"    [{name}] = function()
      return require("codecompanion.adapters").extend("{plain_adapter}", {{ name = {name},
        formatted_name = "{app} (appbox)",
        commands = {{ default = {{ {appbox}, {words} }} }},
      }})
    end,
"#
        );
        providers += &format!("    [{name}] = {{ command = {appbox}, args = {{ {words} }} }},\n");
    }
    format!(
        r#"-- For CodeCompanion:
require("codecompanion").setup({{
  adapters = {{ acp = {{
{adapters}  }} }},
}})

-- For avante.nvim:
require("avante").setup({{
  acp_providers = {{
{providers}  }},
}})"#
    )
}

fn lua_string(text: &str) -> String {
    let spell = |byte: u8| match byte {
        b' '..=b'~' if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03}"),
    };
    format!("\"{}\"", text.bytes().map(spell).collect::<String>())
}

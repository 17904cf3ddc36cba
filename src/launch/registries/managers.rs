//! The package managers that `@packages` knows.

use crate::facts::{Ecosystem, Evidence, Registry};
use crate::names::WebUrl;

pub struct Manager {
    /// As its settings have it, and `share/find-registries.sh`.
    pub name: &'static str,
    pub ecosystem: Ecosystem,
    /// The first that the user has is asked.
    pub programs: &'static [&'static str],
    /// What the names of its variables start with.
    pub prefixes: &'static [&'static str],
    /// A box reads these settings itself.
    pub system_files: &'static [&'static str],
}

const NPM: Manager = Manager {
    name: "npm",
    ecosystem: Ecosystem::Npm,
    programs: &["npm"],
    prefixes: &["NPM_CONFIG_", "npm_config_", "COREPACK_"],
    system_files: &["/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc"],
};

pub const MANAGERS: [Manager; 9] = [
    NPM,
    Manager {
        name: "pnpm",
        programs: &["pnpm"],
        prefixes: &["PNPM_CONFIG_", "pnpm_config_"],
        ..NPM
    },
    Manager { name: "yarn", programs: &["yarn"], prefixes: &["YARN_"], ..NPM },
    Manager {
        name: "pip",
        ecosystem: Ecosystem::Python,
        programs: &["python3"],
        prefixes: &["PIP_"],
        system_files: &["/etc/pip.conf", "/etc/xdg/pip/pip.conf"],
    },
    Manager {
        name: "uv",
        ecosystem: Ecosystem::Python,
        programs: &["uv"],
        prefixes: &["UV_"],
        system_files: &["/etc/uv/uv.toml", "/etc/xdg/uv/uv.toml"],
    },
    Manager {
        name: "conda",
        ecosystem: Ecosystem::Conda,
        programs: &["conda", "mamba", "micromamba"],
        prefixes: &["CONDA_", "MAMBA_"],
        system_files: &["/etc/conda/.condarc", "/etc/conda/condarc", "/etc/conda/condarc.d"],
    },
    Manager {
        name: "cargo",
        ecosystem: Ecosystem::Cargo,
        programs: &["cargo"],
        prefixes: &["CARGO_"],
        system_files: &[],
    },
    Manager {
        name: "go",
        ecosystem: Ecosystem::Go,
        programs: &["go"],
        prefixes: &["GOPROXY", "GOSUMDB"],
        system_files: &[],
    },
    Manager {
        name: "Maven",
        ecosystem: Ecosystem::Maven,
        programs: &["mvn"],
        prefixes: &["MVNW_"],
        system_files: &["/etc/maven/settings.xml"],
    },
];

/// A setting with such a name has an address from which nothing is downloaded.
const OTHER_SETTINGS: [&str; 3] = ["initauthor", "publishurl", "publishregistry"];

impl Manager {
    pub fn has_variable(&self, name: &str) -> bool {
        self.prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    pub fn registry(&self, url: WebUrl, evidence: Evidence) -> Registry {
        Registry {
            tools: [self.name.into()].into(),
            ecosystem: self.ecosystem,
            url,
            evidence,
            is_git: false,
        }
    }

    /// The addresses in `text`, which has a setting on each line.
    pub fn registries_in(&self, text: &str, evidence: Evidence) -> Vec<Registry> {
        let mut found = Vec::new();
        for line in text.lines() {
            let name =
                line.split("://").next().unwrap_or(line).to_lowercase().replace(['-', '_'], "");
            if OTHER_SETTINGS.iter().any(|word| name.contains(word)) {
                continue;
            }
            for word in line.split(|c| crate::credentials::ends_word(c) || "<>".contains(c)) {
                let Some(start) = ["https://", "http://"].iter().find_map(|it| word.find(it))
                else {
                    continue;
                };
                let is_git =
                    self.ecosystem == Ecosystem::Cargo && !word[..start].ends_with("sparse+");
                found.extend(
                    word[start..]
                        .parse()
                        .map(|url| Registry { is_git, ..self.registry(url, evidence) }),
                );
            }
        }
        found
    }
}

//! Real toolchains and small projects, put into a temporary home.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Run, World, program};

impl World {
    /// Copies a directory of `tests/fixtures` into the project.
    pub fn copy_fixture(&self, name: &str) {
        let source =
            std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
        let options = fs_extra::dir::CopyOptions::new().content_only(true);
        fs_extra::dir::copy(
            Path::new(&source).join("tests/fixtures").join(name),
            &self.project,
            &options,
        )
        .unwrap();
    }

    /// By hard links where that is allowed.
    pub fn copy_into(&self, sources: &[PathBuf], dir: &str) {
        let sources: Vec<_> = sources.iter().map(|source| source.to_str().unwrap()).collect();
        let sources = sources.join(" ");
        let script = format!(
            "mkdir -p {dir}; cp -al {sources} {dir} 2>/dev/null || cp -a --remove-destination {sources} {dir}"
        );
        self.command("sh").args(["-ec", &script]).ok_in_time();
    }

    pub fn install_rustup(&self) {
        let sysroot = PathBuf::from(
            Command::new(program("rustc")).args(["--print", "sysroot"]).ok().stdout.trim(),
        );
        self.copy_into(&[sysroot.join("bin"), sysroot.join("lib")], "~/.rustup/toolchains/own");
        self.copy_into(&[program("rustup").canonicalize().unwrap()], "~/.cargo/bin");
        self.host("cd ~/.cargo/bin; for name in cargo rustc rustdoc; do ln -s rustup $name; done");
        self.write("~/.rustup/settings.toml", "version = \"12\"\ndefault_toolchain = \"own\"\n");
    }
}

//! Compiles in the data files that are known by name: the catalogue, host groups and wrappers.
//! Also compiles the one library that is loaded into other programs.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let out = env::var("OUT_DIR")?;
    let tables = [
        ("apps", "toml", "apps.rs"),
        ("share/host-groups", "txt", "host_groups.rs"),
        ("share/wrappers", "sh", "wrappers.rs"),
    ];
    for (dir, extension, table) in tables {
        println!("cargo::rerun-if-changed={dir}");
        let mut files: Vec<_> =
            fs::read_dir(dir)?.map(|entry| entry.map(|e| e.path())).collect::<Result<_, _>>()?;
        files.retain(|file| file.extension().is_some_and(|ext| ext == extension));
        files.sort();

        let mut rows = String::new();
        for file in files {
            let name = file.file_stem().unwrap_or_default();
            let path = Path::new("/").join(&file);
            writeln!(
                rows,
                "({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), {path:?}))),"
            )?;
        }
        fs::write(Path::new(&out).join(table), format!("&[\n{rows}]\n"))?;
    }
    compile_preload(&out)
}

fn compile_preload(out: &str) -> Result<(), Box<dyn std::error::Error>> {
    let source = "src/sys/preload/old_gvisor.rs";
    println!("cargo::rerun-if-changed={source}");
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.args([
        "--edition=2024",
        "--crate-type=cdylib",
        "-Dwarnings",
        "-O",
        "-Cpanic=abort",
        "-Cstrip=symbols",
    ]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    // Also where appbox itself is linked statically.
    rustc.args([
        "-Ctarget-feature=-crt-static",
        "--target",
        &env::var("TARGET")?,
        "--out-dir",
        out,
        source,
    ]);
    if rustc.status()?.success() { Ok(()) } else { Err(format!("cannot compile {source}").into()) }
}

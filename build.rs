//! Compiles in the data files that are known by name: the catalogue, host groups and wrappers.

use std::fmt::Write;
use std::path::Path;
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
    Ok(())
}

//! The devices that render and compute. Those that drive a screen stay out.

use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

/// A directory, and how the names in it start.
const DEVICES: [(&str, &str); 5] = [
    ("/dev/dri", "renderD"),
    ("/dev", "nvidia"),
    ("/dev", "kfd"),
    ("/dev", "mali"),
    ("/dev", "dxg"),
];
/// Where Mesa and NVIDIA's libraries learn which driver a device needs.
const DESCRIPTIONS: [&str; 6] = [
    "/sys/bus/pci",
    "/sys/class/drm",
    "/sys/class/kfd",
    "/sys/dev/char",
    "/sys/devices",
    "/sys/module/nvidia",
];

#[derive(Default)]
pub struct Gpu {
    pub devices: Vec<PathBuf>,
    pub descriptions: Vec<PathBuf>,
}

impl Gpu {
    pub fn find() -> Self {
        let mut devices = Vec::new();
        for (dir, start) in DEVICES {
            let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
            let named = entries
                .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(start.as_bytes()));
            devices.extend(named.map(|entry| entry.path()).filter(|path| {
                path.symlink_metadata().is_ok_and(|meta| meta.file_type().is_char_device())
            }));
        }
        let descriptions = DESCRIPTIONS.iter().map(PathBuf::from);
        let descriptions =
            descriptions.filter(|path| !devices.is_empty() && path.is_dir()).collect();
        Self { devices, descriptions }
    }
}

//! Manifests, commands and the manual, which hold no promise of safety.

mod completions;
mod doctor;
mod explain;
mod format_1;
mod here;
mod manifests;
mod manual;
mod overrides;
mod presets;

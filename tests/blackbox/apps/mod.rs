//! Installing apps, and keeping their homes.

mod adopt;
mod crashes;
mod exports;
mod fetch;
mod homes;
mod install;
mod logins;
mod project_homes;
mod registries;
pub mod snapshots;
mod update;
mod versions;

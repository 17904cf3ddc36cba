//! One run of an app. Values flow one way: [`prepare`] decides everything, [`run`] does what comes
//! before and after the box, and `supervise` builds the box and stays with it.

mod lookup;
mod settings;
mod first_files;
mod path_flags;
mod prepared;
mod files;
mod home_sync;
mod home;
mod differences;
mod notices;
mod requests;
mod live;
mod overrides;
mod menu;
mod alert;
mod rate;
mod url_opener;
mod git_link;
mod acp;
mod paste;
mod services;
mod limits;
mod supervisor;
mod exec;
mod join;
mod supervise;
mod helper_box;
pub mod git;
mod checkpoints;
mod checkpointer;
mod tool_settings;
mod registries;
mod prepare;
mod private_files;
mod run;
mod waiting;

pub use self::checkpoints::Checkpoints;
pub use self::exec::enter;
pub use self::helper_box::{HelperBox, Online, edit_rootfs};
pub use self::limits::check_limits;
pub use self::live::Change;
pub use self::overrides::{Override, Told, requests_of};
pub use self::paste::ask_for_image;
pub use self::prepare::{Request, Start, look_around, prepare};
pub use self::prepared::Launch;
pub use self::registries::learn_registries;
pub use self::requests::{RECENT, Request as BoxRequest, State};
pub use self::run::run;
pub use self::settings::{
    Layers, Subject, anchor_patterns, check_policy, policy_here, policy_of, settle_secrets,
};
pub use self::tool_settings::{merge_as_conda, paths_of_copies};
pub use self::url_opener::ask_to_open;
pub use self::waiting::Waiting;

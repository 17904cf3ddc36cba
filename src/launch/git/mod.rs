//! The host's side of `git = "commit"`: keeping a box's repository in step with the user's, and
//! having the user's git fetch, push and sign for it.

mod steps;
mod settings;
mod commits;
mod live;
pub mod requests;
mod users_config;
mod users_git;
mod signing;
mod transfer;
mod broker;
mod tasks;
mod checkpoints;

pub use self::broker::Broker;
pub use self::checkpoints::GitChanges;
pub use self::commits::{begin, finish, recover};
pub use self::tasks::Tasks;

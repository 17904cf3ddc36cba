//! The project: what is hidden or read-only in it, and how changes come out.

mod added;
mod commits;
mod copies;
mod dotenv;
mod git;
mod hiding;
mod interleaving;
mod large;
mod live;
mod masks;
mod remotes;
mod review;
mod sharing;
mod signing;
mod taking;
mod watching;
mod worktrees;

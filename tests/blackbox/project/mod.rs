//! The project: what is hidden or read-only in it, and how changes come out.

mod added;
mod checkpoints;
mod commits;
mod copies;
mod dotenv;
mod git;
mod hiding;
mod interleaving;
mod large;
mod live;
mod masks;
mod random_edits;
mod remotes;
mod review;
mod sharing;
mod signing;
mod taking;
mod undo;
mod watching;
mod worktrees;

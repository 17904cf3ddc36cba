//! The project: what is hidden or read-only in it, and how changes come out.

mod added;
mod commits;
mod copies;
mod dotenv;
mod git;
mod hiding;
mod large;
mod masks;
mod review;
mod sharing;
mod watching;

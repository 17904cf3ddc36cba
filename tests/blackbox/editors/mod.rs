//! Agents that an editor starts.

mod acp;
mod settings;

//! The proxy, which is a box's only way out.

mod clients;
mod company;
mod daemon;
mod log;
mod proxy;
mod soak;
mod transparent;
mod tunnels;

//! The proxy, which is a box's only way out.

mod clients;
mod company;
mod daemon;
mod intercepted;
mod log;
mod proxy;
mod requests;
mod soak;
mod transparent;
mod tunnels;

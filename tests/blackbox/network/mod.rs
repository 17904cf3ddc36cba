//! The proxy, which is a box's only way out.

mod asking;
mod clients;
mod company;
mod daemon;
mod intercepted;
mod log;
mod menu;
mod ports;
mod proxy;
mod requests;
mod soak;
mod transparent;
mod tunnels;

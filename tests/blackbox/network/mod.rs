//! The proxy, which is a box's only way out.

mod asking;
mod clients;
mod company;
mod daemon;
mod intercepted;
mod log;
mod menu;
mod packages;
mod ports;

mod proxy;
mod registry_logins;
mod requests;
mod transparent;
mod tunnels;

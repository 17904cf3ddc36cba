//! Carrying the bytes of a connection that the gate has allowed.

mod closing;
mod splice;
pub mod websocket;
mod body;
pub mod tunnel;
mod sender;
mod forward;
mod token_endpoint;
mod http;
mod intercept;

pub use self::intercept::serve_proxy;
pub use self::splice::send_all;

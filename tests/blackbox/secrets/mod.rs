//! Keys that an app can use and cannot read.

mod gateways;
pub mod hidden_logins;
mod injection;
mod moving_logins;
mod sources;

//! Keys that an app can use and cannot read.

mod gateways;
mod injection;
mod sources;

//! Installing, updating and importing apps.

pub mod fetch;

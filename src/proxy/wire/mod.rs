//! Parsers and filters for a box's bytes. None of them knows a rule or opens a socket.

mod scrub;
mod grpc;
pub mod sniff;
mod stream;
mod batch;

pub use self::batch::Batched;
pub use self::grpc::GrpcMessages;
pub use self::scrub::Scrubber;
pub use self::stream::{Duplex, Stream, Transport, rewound};

/// For a client to say where it wants to go.
pub const HANDSHAKE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);

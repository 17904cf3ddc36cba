//! What unit tests share.

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run, and nothing written to the source tree.
pub fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 512,
        ..Config::default()
    }
}

//! What the property tests share.

use proptest::test_runner::{Config, RngSeed, TestRunner};

/// It tries the same cases in every run. `KUBEWAKE_SEEDS` asks for another number of them.
pub(crate) fn runner(cases: u32) -> TestRunner {
    let cases = std::env::var("KUBEWAKE_SEEDS").map_or(cases, |cases| cases.parse().unwrap());
    let rng_seed = RngSeed::Fixed(1);
    TestRunner::new(Config {
        cases,
        rng_seed,
        failure_persistence: None,
        max_shrink_iters: 20_000,
        ..Config::default()
    })
}

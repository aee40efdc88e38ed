//! What the property tests share.

use std::{cell::RefCell, ops::Range};

use proptest::{
    collection::vec,
    prelude::any,
    test_runner::{Config, RngSeed, TestRunner},
};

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

/// Random choices for a generator in which each depends on the ones before. A failure shrinks towards the first of each.
pub(crate) struct Choices(std::vec::IntoIter<u32>);

impl Choices {
    pub fn among(&mut self, range: Range<usize>) -> usize {
        let share = u64::from(self.0.next().unwrap_or(0)) * range.len() as u64;
        range.start + usize::try_from(share >> 32).unwrap()
    }
}

/// Runs `test` with up to `choices` choices in each case, and gives the number of cases.
pub(crate) fn for_all(cases: u32, choices: usize, test: impl FnMut(&mut Choices)) -> u32 {
    let mut runner = runner(cases);
    let test = RefCell::new(test);
    let outcome = runner.run(&vec(any::<u32>(), choices), |numbers| {
        test.borrow_mut()(&mut Choices(numbers.into_iter()));
        Ok(())
    });
    outcome.unwrap();
    runner.config().cases
}

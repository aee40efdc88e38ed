//! Tracked reconcilers with random reads, among the same faults. In the end each must hold only answers that are true.

mod history;
mod question;
mod reconciler;

use std::collections::BTreeMap;

use self::history::History;
use super::QUICK_SET;

/// What can be switched off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Safeguard {
    /// Without it, reads are recorded when their reconcile ends.
    RecordAtOnce,
    /// Without it, a reconcile that fails replaces the reads of the last good one.
    FailuresAdd,
    /// Without it, an answer from the server passes for one from the cache.
    ServerAnswers,
    /// Without it, a write is not recorded.
    WritesAreReads,
    /// Without it, a cache answers before it shows a write.
    OwnWrites,
    /// Without it, a watch that is forbidden seems merely to be failing.
    Permissions,
    Polls,
    /// Without it, a list does not say what it lacks.
    Relist,
}

#[test]
fn under_faults_no_reconciler_is_left_with_an_untrue_answer() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds =
        number("KUBEWAKE_HISTORY").map_or(0..number("KUBEWAKE_HISTORIES").unwrap_or(QUICK_SET), |seed| seed..seed + 1);
    let histories = seeds.clone().count();
    let mut counts = BTreeMap::new();
    let mut failed = 0;
    for seed in seeds {
        let faults = History::new(seed, None, &mut counts).play(histories == 1);
        failed += usize::from(!faults.is_empty());
        for fault in faults.iter().filter(|_| failed < 20) {
            println!("history {seed}: {fault}");
        }
    }
    println!("{counts:?}");
    assert_eq!(failed, 0, "of {histories} histories");
    assert!(
        histories == 1 || (counts.len() == 10 && counts.values().all(|count| *count >= histories / 30)),
        "too little happened"
    );
}

#[test]
fn an_answer_goes_untrue_without_any_one_safeguard() {
    use Safeguard::*;
    let loses = |seed, without| !History::new(seed, without, &mut BTreeMap::new()).play(false).is_empty();
    for safeguard in [RecordAtOnce, FailuresAdd, ServerAnswers, WritesAreReads, OwnWrites, Permissions, Polls, Relist] {
        let seed = (0..5 * QUICK_SET).find(|seed| loses(*seed, Some(safeguard)));
        let seed = seed.unwrap_or_else(|| panic!("without {safeguard:?}, no history goes wrong"));
        println!("without {safeguard:?}, history {seed} is the first to go wrong");
        assert!(!loses(seed, None));
    }
}

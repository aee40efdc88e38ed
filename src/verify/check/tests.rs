//! What `check` calls proved, against the real engine on random rules and random histories.
//!
//! An `A` leads to `B`s, by their reference to it or by its own, and a `B` refers to a `C`. The oracle has its own
//! reading of the conditions and its own walk along the links.

use std::{cell::Cell, collections::BTreeSet, fmt};

use proptest::{collection::vec, option, prelude::*, sample::select};
use serde_json::{Value as Json, json};

use super::{Effort, check, schema::Catalog, wake_ups::Outcome};
use crate::{
    diagnostic::error::Error,
    engine::{offline::OfflineEngine, plan::PlanOptions},
    language::rules::{Rules, load::load_text},
    tests::seeded::runner,
    verify::recording::player::RecordingPlayer,
};

const KINDS: [&str; 3] = ["A", "B", "C"];
/// The objects of each kind.
const NAMES: usize = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct State {
    in_spec: bool,
    in_status: bool,
    halves: u8,
    parent: usize,
    child: usize,
}

/// By kind and name.
type World = [[Option<State>; NAMES]; 3];

#[derive(Clone, Debug)]
enum Test {
    InSpec,
    InStatus,
    Positive,
    AtLeastOne,
    Not(Box<Test>),
    And(Box<[Test; 2]>),
    Or(Box<[Test; 2]>),
}

impl Test {
    fn holds(&self, state: State) -> bool {
        match self {
            Self::InSpec => state.in_spec,
            Self::InStatus => state.in_status,
            Self::Positive => state.halves > 0,
            Self::AtLeastOne => state.halves >= 2,
            Self::Not(inner) => !inner.holds(state),
            Self::And(parts) => parts.iter().all(|part| part.holds(state)),
            Self::Or(parts) => parts.iter().any(|part| part.holds(state)),
        }
    }

    fn parts(&self) -> [&Self; 2] {
        if let Self::And(parts) | Self::Or(parts) = self { parts.each_ref() } else { [self; 2] }
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InSpec => f.write_str("object.spec.on"),
            Self::InStatus => f.write_str("object.status.on"),
            Self::Positive => f.write_str("(object.status.n > 0)"),
            Self::AtLeastOne => f.write_str("(object.status.n >= 1)"),
            Self::Not(inner) => write!(f, "(!{inner})"),
            Self::And(parts) => write!(f, "({} && {})", parts[0], parts[1]),
            Self::Or(parts) => write!(f, "({} || {})", parts[0], parts[1]),
        }
    }
}

fn tests() -> impl Strategy<Value = Test> + Clone {
    select(vec![Test::InSpec, Test::InStatus, Test::Positive, Test::AtLeastOne]).prop_recursive(2, 4, 2, |part| {
        let pair = [part.clone(), part.clone()].prop_map(Box::new);
        prop_oneof![part.prop_map(|it| Test::Not(it.into())), pair.clone().prop_map(Test::And), pair.prop_map(Test::Or)]
    })
}

/// Conditions on a change, in which `$` is what is awaited, `<` and `>` are its parts, and `?` is another test.
fn gates() -> impl Strategy<Value = &'static str> + Clone {
    const RIGHT: &[&str] = &["became($)", "true", "$", "changed(object.spec, object.status)"];
    const DOUBTFUL: &[&str] = &[
        "became(<)",
        "became(<) || became(>)",
        "flipped($) && ?",
        "event == 'update' && became($)",
        "generationChanged()",
        "changed(object.status)",
        "!$",
        "old(?) || became(?)",
    ];
    prop_oneof![3 => select(RIGHT), 1 => select(DOUBTFUL)]
}

/// A rule that is meant to fire when something comes to hold on the objects of one kind, and may be wrong in many ways.
#[derive(Clone, Debug)]
struct Attempt {
    when: &'static str,
    leading: Option<&'static str>,
    other: Test,
    /// Its chain differs from the first rule's: 1, by no `where`; 2, by one more; 3, by another first hop.
    variant: u8,
    is_for_one_name: bool,
}

fn attempts() -> impl Strategy<Value = Attempt> + Clone {
    (gates(), option::weighted(0.3, gates()), tests(), select(vec![0, 0, 0, 1, 2, 3, 3]), proptest::bool::weighted(0.2))
        .prop_map(|(when, leading, other, variant, is_for_one_name)| Attempt {
            when,
            leading,
            other,
            variant,
            is_for_one_name,
        })
}

#[derive(Clone, Debug)]
struct Design {
    waits_for: Test,
    /// The `where` after each hop.
    filters: Vec<Option<Test>>,
    by_lookup: bool,
    /// The first rule's chain is in a union with one that is as long, and is taken where this does not hold.
    dispatch: Option<Test>,
    on_each_kind: [Vec<Attempt>; 3],
}

fn designs() -> impl Strategy<Value = Design> {
    let filters = prop_oneof![vec(option::of(tests()), 0..3), vec(option::weighted(0.6, tests()), 2)];
    let rules = [vec(attempts(), 1..3), vec(attempts(), 1..3), vec(attempts(), 0..2)];
    let parts = (tests(), filters, any::<bool>(), option::weighted(0.3, tests()), rules);
    let split = option::weighted(0.35, attempts());
    (parts, split).prop_map(|((mut waits_for, filters, by_lookup, dispatch, mut on_each_kind), split)| {
        // Two rules that each see to one half of what is awaited.
        if let Some(second) = split {
            waits_for = Test::And([waits_for, second.other.clone()].into());
            on_each_kind[0] = vec![
                Attempt { when: "became(<)", ..on_each_kind[0][0].clone() },
                Attempt { when: "became(>)", ..second },
            ];
        }
        Design { waits_for, filters, by_lookup, dispatch, on_each_kind }
    })
}

impl Design {
    fn chain(&self, from: usize, variant: u8, other: &Test) -> Vec<Json> {
        let mut steps = Vec::new();
        for (level, filter) in self.filters.iter().enumerate().skip(from) {
            let kind = format!("{}.example.com", KINDS[level + 1]);
            steps.push(if (level == 0 && self.by_lookup) != (level == from && variant == 3) {
                json!({"lookup": {"kind": kind, "fields": {"spec.parent": "object.metadata.name"}}})
            } else {
                json!({"ref": {"kind": kind, "from": "object.spec.child"}})
            });
            let filters = filter.iter().filter(|_| variant != 1).chain((variant == 2).then_some(other));
            steps.extend(filters.map(|test| json!({"where": test.to_string()})));
        }
        steps
    }

    /// The first rule has the chain as designed.
    fn rules(&self) -> Json {
        let mut rules = Vec::new();
        for (level, attempts) in self.on_each_kind.iter().enumerate().take(self.filters.len() + 1) {
            let Some(awaited) = level.checked_sub(1).map_or(Some(&self.waits_for), |hop| self.filters[hop].as_ref())
            else {
                continue;
            };
            for Attempt { when, leading, other, variant, is_for_one_name } in attempts {
                let filled = |gate: &str| -> String {
                    let tests = [('$', awaited), ('<', awaited.parts()[0]), ('>', awaited.parts()[1]), ('?', other)];
                    let text = |c: char| {
                        tests.iter().find(|(mark, _)| *mark == c).map_or(c.to_string(), |it| it.1.to_string())
                    };
                    gate.chars().map(text).collect()
                };
                let is_first = rules.is_empty();
                let mut map = self.chain(level, if is_first { 0 } else { *variant }, other);
                if let Some(test) = self.dispatch.as_ref().filter(|_| is_first) {
                    let branch = |test: String, rest| [vec![json!({"where": test})], rest].concat();
                    map = vec![
                        json!({"union": [branch(test.to_string(), map), branch(format!("!{test}"), self.chain(0, 3, other))]}),
                    ];
                }
                map.splice(
                    ..0,
                    leading.map(|gate| json!({"where": filled(gate).replace("object.status", "source.status")})),
                );
                let mut watch = json!({"kind": format!("{}.example.com", KINDS[level])});
                if *is_for_one_name && !is_first {
                    watch["name"] = "0".into();
                }
                let mut rule =
                    json!({"name": rules.len().to_string(), "watch": watch, "when": filled(when), "map": map});
                if level == 0 {
                    rule["waitsFor"] = awaited.to_string().into();
                }
                rules.push(rule);
            }
        }
        json!({"version": 1, "rules": rules})
    }

    /// The names along each way through the chain on which the objects are there and all that is awaited holds.
    fn open_paths(&self, world: &World) -> Vec<Vec<usize>> {
        let is_open =
            |state| self.waits_for.holds(state) && self.dispatch.as_ref().is_none_or(|test| test.holds(state));
        let mut paths: Vec<_> =
            (0..NAMES).filter(|name| world[0][*name].is_some_and(is_open)).map(|it| vec![it]).collect();
        for (level, filter) in self.filters.iter().enumerate() {
            let longer = paths.iter().flat_map(|path| (0..NAMES).map(move |name| [&path[..], &[name]].concat()));
            let passes = |path: &Vec<usize>| {
                world[level + 1][path[level + 1]]
                    .is_some_and(|state| filter.as_ref().is_none_or(|test| test.holds(state)))
            };
            paths = longer.filter(|path| self.is_linked(world, path, level) && passes(path)).collect();
        }
        paths
    }

    fn is_linked(&self, world: &World, path: &[usize], level: usize) -> bool {
        let from = path[level];
        let to = path[level + 1];
        if level == 0 && self.by_lookup {
            world[1][to].is_some_and(|state| state.parent == from)
        } else {
            world[level][from].is_some_and(|state| state.child == to)
        }
    }

    /// The targets that must be woken when the object `name` of the kind at `level` is written.
    fn owed(&self, [before, after]: [&World; 2], level: usize, name: usize) -> BTreeSet<String> {
        let last = before[level][name];
        let waited = |path: &Vec<usize>| match level.checked_sub(1) {
            None => !last.is_some_and(|state| self.waits_for.holds(state)),
            Some(hop) => {
                let fails = |test: &Test| !test.holds(last.unwrap_or_default());
                self.is_linked(before, path, hop) && self.filters[hop].as_ref().is_some_and(fails)
            }
        };
        let paths = self.open_paths(after).into_iter().filter(|path| path.get(level) == Some(&name)).filter(waited);
        paths.map(|path| format!("{}/n/{}", KINDS[path.len() - 1], path[path.len() - 1])).collect()
    }
}

/// The kind, the name, and the new state or none for a delete.
type Write = (usize, usize, Option<State>);

fn histories() -> impl Strategy<Value = Vec<Write>> {
    let link = || select(vec![0, 0, 1]);
    let state = (any::<[bool; 2]>(), 0..4_u8, link(), link())
        .prop_map(|([in_spec, in_status], halves, parent, child)| State { in_spec, in_status, halves, parent, child });
    vec((0..3_usize, link(), option::weighted(0.9, state)), 1..200)
}

/// Plays `history`, and gives the number of wake-ups that were owed, or the first that is lost.
fn play(design: &Design, rules: &Rules, history: &[Write], fractions: bool) -> Result<usize, String> {
    let mut world = World::default();
    let mut events = String::new();
    let mut owed = BTreeSet::new();
    // The UID and the generation of each object.
    let mut identities = [[(0, 0); NAMES]; 3];
    for (version, &(level, name, state)) in (1..).zip(history) {
        let state =
            state.map(|state| State { halves: if fractions { state.halves } else { state.halves & !1 }, ..state });
        let before = world;
        let last = std::mem::replace(&mut world[level][name], state);
        let (uid, generation) = &mut identities[level][name];
        let spec =
            |it: State| json!({"on": it.in_spec, "parent": it.parent.to_string(), "child": it.child.to_string()});
        let (event, shown) = match (last, state) {
            _ if last == state => continue,
            (None, Some(new)) => {
                *uid = version;
                *generation = 1;
                ("ADDED", new)
            }
            (Some(old), Some(new)) => {
                *generation += i32::from(spec(old) != spec(new));
                ("MODIFIED", new)
            }
            (old, None) => ("DELETED", old.unwrap()),
        };
        let metadata = json!({"namespace": "n", "name": name.to_string(), "uid": uid.to_string(), "generation": generation, "resourceVersion": version.to_string()});
        let status = json!({"on": shown.in_status, "n": f64::from(shown.halves) / 2.0});
        let object = json!({"apiVersion": "example.com/v1", "kind": KINDS[level], "metadata": metadata, "spec": spec(shown), "status": status});
        events += &format!("{{\"type\":\"{event}\",\"object\":{object}}}\n");
        owed.extend(
            design.owed([&before, &world], level, name).into_iter().map(|target| (version.to_string(), target)),
        );
    }
    let engine = OfflineEngine::new(rules, PlanOptions::default());
    let mut player = RecordingPlayer::new(engine, |_: &mut OfflineEngine, _| Ok::<_, Error>(()));
    player.play("events", events.as_bytes()).unwrap();
    let requests = player.engine.out.requests.iter();
    let woken = requests.map(|it| (it.cause.resource_version.to_string(), it.target.to_string())).collect();
    match owed.difference(&woken).next() {
        Some((version, lost)) => Err(format!("write {version} does not wake {lost}")),
        None => Ok(owed.len()),
    }
}

#[test]
fn no_wake_up_is_lost_in_what_is_proved() {
    let [owed, with_second_watch, rightly_refused] = [0; 3].map(Cell::new);
    let outcome = runner(600).run(&(designs(), histories()), |(design, history)| {
        let text = design.rules().to_string();
        let rules = load_text("rules.yaml", &text).unwrap();
        match &check(&rules, &Catalog::default(), Effort::FULL).rules[0].outcome {
            Some(Outcome::Proved(coverage)) => {
                let played = play(&design, &rules, &history, coverage.assumed.is_empty());
                let count = played.map_err(|lost| TestCaseError::fail(format!("{lost}: {text}")))?;
                owed.update(|all| all + count);
                with_second_watch.update(|all| all + usize::from(coverage.covered.len() > 1));
            }
            // The oracle must be able to see a loss.
            _ if rightly_refused.get() < 20 => {
                rightly_refused.update(|all| all + usize::from(play(&design, &rules, &history, false).is_err()));
            }
            _ => {}
        }
        Ok(())
    });
    outcome.unwrap();
    let counts = [owed, with_second_watch, rightly_refused].map(Cell::into_inner);
    assert!(counts[0] > 300 && counts[1] > 10 && counts[2] == 20, "{counts:?} are too few to show much");
}

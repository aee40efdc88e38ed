use std::sync::Arc;

use kube::{api::DynamicObject, core::PartialObjectMeta};

use super::*;
use crate::{
    Change, Expression, Predicate, Verdict, became, ceased, changed, flipped, holds, not,
    tests::seeded::{Choices, for_all},
};

/// A predicate, and the same in the rule language.
fn random(choices: &mut Choices, depth: u32) -> (Arc<dyn Predicate<ConfigMap>>, String) {
    let letter = ['a', 'b'][choices.among(0..2)];
    let state = move |map: &ConfigMap| value(map).unwrap().contains(letter);
    let text = format!("object.data.v.contains('{letter}')");
    match choices.among(0..if depth == 0 { 5 } else { 10 }) {
        0 => (Arc::new(holds(state)), text),
        1 => (Arc::new(became(state)), format!("became({text})")),
        2 => (Arc::new(ceased(state)), format!("ceased({text})")),
        3 => (Arc::new(flipped(state)), format!("flipped({text})")),
        4 => (Arc::new(changed(value)), "changed(object.data.v)".into()),
        choice => {
            let (left, a) = random(choices, depth - 1);
            let (right, b) = random(choices, depth - 1);
            match choice {
                5 => (Arc::new(not(left)), format!("!({a})")),
                6 | 7 => (Arc::new(left.and(right)), format!("({a} && {b})")),
                _ => (Arc::new(left.or(right)), format!("({a} || {b})")),
            }
        }
    }
}

#[test]
fn combinators_agree_with_the_rule_language_on_every_kind_of_change() {
    let states = ["", "a", "b", "ab"].map(|value| map("n/a", 1, value));
    for_all(100, 32, |choices| {
        let (typed, text) = random(choices, 3);
        let expression = Expression::new(&text).unwrap();
        for (old, new) in states.iter().flat_map(|old| states.iter().map(move |new| (old, new))) {
            let single =
                [Change::Created, Change::Deleted, Change::Vanished, Change::Generic].map(|change| change(new));
            for change in single.into_iter().chain([Change::Updated { old, new }, Change::Gap { last: Some(old), new }])
            {
                assert_eq!(typed.test(change), expression.test(change), "{text} on {change:?}");
            }
        }
    });
}

#[test]
fn in_a_gap_a_negation_and_a_plain_closure_are_unknown() {
    let on = map("n/a", 1, "on");
    let gap = Change::Gap { last: Some(&on), new: &on };
    assert_eq!(not(became(|_: &ConfigMap| true)).test(gap), Verdict::Unknown);
    assert_eq!(not(became(|_: &ConfigMap| false)).test(gap), Verdict::Yes);
    let never = |_: Change<&ConfigMap>| false;
    assert_eq!(never.test(gap), Verdict::Unknown);
    assert_eq!(never.test(Change::Created(&on)), Verdict::No);
}

#[test]
fn an_expression_sees_the_real_type_or_admits_that_it_cannot() {
    let is_secret = Expression::new("object.apiVersion == 'v1' && object.kind == 'Secret'").unwrap();
    let metadata = json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": {"name": "a"}});
    let typed: PartialObjectMeta<k8s_openapi::api::core::v1::Secret> =
        serde_json::from_value(metadata.clone()).unwrap();
    assert_eq!(is_secret.test(Change::Created(&typed)), Verdict::Yes);

    let dynamic = |json| serde_json::from_value::<DynamicObject>(json).unwrap();
    let listed = json!({"metadata": {"name": "a"}});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {}});
    assert_eq!(is_secret.test(Change::Created(&dynamic(pod))), Verdict::No);
    assert_eq!(is_secret.test(Change::Created(&dynamic(metadata))), Verdict::Unknown);
    assert_eq!(is_secret.test(Change::Created(&dynamic(listed.clone()))), Verdict::Unknown);
    assert_eq!(Expression::new("deleting()").unwrap().test(Change::Created(&dynamic(listed))), Verdict::No);
}

#[test]
fn a_bad_expression_is_refused_and_one_that_fails_is_unknown() {
    let error = Expression::new("capi.clusterUnpased()").unwrap_err().to_string();
    assert!(error.contains("did you mean `capi.clusterUnpaused"), "{error}");
    let failing = Expression::new("object.data.v > 1").unwrap();
    assert_eq!(failing.test(Change::Created(&map("n/a", 1, "text"))), Verdict::Unknown);
}

//! Expressions over one object.

use serde_json::json;

use super::{assert_none, compile, shown};
use crate::{
    language::expr::eval::Scope,
    model::{
        change::{Change, Verdict},
        value::Value,
    },
};

fn object() -> Change<Value> {
    Change::Created(Value::from(&json!({
        "metadata": {"name": "prod-a", "labels": {"env": "prod", "blank": ""}, "annotations": {"a.io/b": ""}},
        "no": false, "zero": 0, "blank": "", "none": [], "bare": {}, "nothing": null,
        "n": 7, "half": 0.5, "s": " Ab,cÉ ", "ns": [1, 2, 3], "nested": [[1], [], [2, [3]]], "holes": [1, null],
        "status": {"conditions": [{"type": "Ready", "status": "False"}, {"type": "Synced", "status": "True"}]},
    })))
}

#[track_caller]
pub(super) fn check(rows: &[(&str, &str)]) {
    let object = object();
    let wrong = |(text, wanted): &(&str, &str)| {
        let found = compile(text).map_or_else(|error| error.to_string(), |expr| shown(&expr, &object));
        (found != *wanted).then(|| format!("{text}  gives {found}, not {wanted}"))
    };
    assert_none(&rows.iter().filter_map(wrong).collect::<Vec<_>>());
}

#[test]
fn a_missing_field_and_null_act_as_the_zero_value_that_is_called_for() {
    for absent in ["object.missing", "object.nothing", "object.nothing.under[0].it", "object.ns[3]", "object.holes[1]"]
    {
        let rows = [
            ("X", "absent"),
            ("[X == null, X == false, X == 0, X == 0.0, X == '', X == [], X == {}, X == X].all(b, b)", "true"),
            ("[X == true, X == 1, X == 'a', X == [0], X != null, X != false].exists(b, b)", "false"),
            ("[!X, X || false, X && true, X ? 1 : 2]", "[true,false,false,2]"),
            ("[X + 1, 1 - X, X * 2, -X, X + 0.5, X + 'a', X + [1]]", r#"[1,1,0,0,0.5,"a",[1]]"#),
            ("[X < 1, X >= 0, X > -0.5, X < 'a', X < true]", "[true,true,true,true,true]"),
            ("[size(X), X.startsWith(''), X.contains('a'), X.matches('^$'), X.trim()]", r#"[0,true,false,true,""]"#),
            ("[X.exists(x, true), X.all(x, false), X.exists_one(x, true)]", "[false,true,false]"),
            ("[X.filter(x, true), X.map(x, 1), X.flatten(), 'a' in X]", "[[],[],[],false]"),
        ];
        let rows = rows.map(|(text, wanted)| (text.replace('X', absent), wanted));
        check(&rows.each_ref().map(|(text, wanted)| (text.as_str(), *wanted)));
    }
}

#[test]
fn has_in_and_null_tell_absent_from_zero() {
    check(&[
        ("[has(object.no), has(object.zero), has(object.blank), has(object.none), has(object.bare)].all(b, b)", "true"),
        ("[has(object.missing), has(object.nothing), has(object.missing.under)]", "[false,false,false]"),
        ("['no' in object, 'missing' in object, 'nothing' in object]", "[true,false,false]"),
        ("[object.missing in [0, '', false], object.zero in [0]]", "[false,true]"),
        ("[object.no == null, object.zero == null, object.blank == null, null == false]", "[false,false,false,false]"),
        ("[object.?zero.orValue(1), object.?missing.under.orValue(1), object.?nothing.orValue(1)]", "[0,1,1]"),
        ("[object.ns[?0].orValue(9), object.ns[?5].orValue(9), object[?'n'].orValue(9)]", "[1,9,7]"),
    ]);
}

#[test]
fn operators_and_functions_give_what_cel_gives() {
    check(&[
        ("[object.n + 1, object.n - 9, object.n * 2, -object.n / 2, -object.n % 4]", "[8,-2,14,-3,-3]"),
        ("[object.half + 1.0, object.n * object.half, 1.0 / 4.0]", "[1.5,3.5,0.25]"),
        (
            "[1 == 1.0, 1 < 1.5, 'a' < 'b', 2 <= 2, 2 > 2, [1] == [1], {'a': 1} != {'a': 2}]",
            "[true,true,true,true,false,true,true]",
        ),
        ("[size(object.s), object.s.size(), size(object.ns), size(object.metadata.labels)]", "[7,7,3,2]"),
        ("[object.s.trim(), object.s.lowerAscii(), object.s.replace('b', '$0')]", r#"["Ab,cÉ"," ab,cÉ "," A$0,cÉ "]"#),
        ("['a,,b'.split(','), 'aé'.split(''), ''.split(',')]", r#"[["a","","b"],["a","é"],[""]]"#),
        ("['abc'.startsWith('ab'), 'abc'.endsWith('ab'), 'abc'.contains('b')]", "[true,false,true]"),
        ("['abc'.matches('b'), 'abc'.matches('^b'), 'prod-a'.matches(object.metadata.name)]", "[true,false,true]"),
        (r"regex.replace('a-b c-d', '(\\w)-(\\w)', r'\2$1\1\\')", r#""b$1a\\ d$1c\\""#),
        ("[object.ns.exists(x, x > 2), object.ns.all(x, x > 2), object.ns.exists_one(x, x > 1)]", "[true,false,false]"),
        (
            "[object.ns.filter(x, x != 2), object.ns.map(x, x * x), object.ns.map(x, x > 1, -x)]",
            "[[1,3],[1,4,9],[-2,-3]]",
        ),
        ("object.metadata.labels.map(key, key)", r#"["blank","env"]"#),
        ("object.ns.map(x, object.ns.filter(y, y < x).map(x, x * 10))", "[[],[10],[10,20]]"),
        ("[object.nested.flatten(), object.ns + [4]]", "[[1,2,[3]],[1,2,3,4]]"),
        ("[2 in object.ns, 2.0 in object.ns, 'env' in object.metadata.labels]", "[true,true,true]"),
    ]);
}

#[test]
fn shorthands_read_the_object() {
    check(&[
        ("label('env')", r#""prod""#),
        ("label('other')", "absent"),
        ("annotation('other')", "absent"),
        (
            "[hasLabel('blank'), hasLabel('other'), hasAnnotation('a.io/b'), hasAnnotation('env')]",
            "[true,false,true,false]",
        ),
        ("[annotation('a.io/b'), deleting()]", r#"["",false]"#),
        ("condition('Synced').status", r#""True""#),
        ("condition('Other')", "absent"),
    ]);
}

#[test]
fn label_value_hashes_as_cluster_api_does() {
    // The name and its hash are those in the test of Cluster API's `format.MustFormatValue`.
    let long = format!("labelValue('{}')", "machineSetName".repeat(12));
    let fits = |length| format!("labelValue('{0}') == '{0}'", "a".repeat(length));
    check(&[
        (&long, r#""hash_FR_ghQ_z""#),
        ("labelValue('machineSetName')", r#""machineSetName""#),
        (&fits(63), "true"),
        (&fits(64), "false"),
        ("labelValue('a:b').startsWith('hash_')", "true"),
        ("labelValue(object.missing)", "absent"),
    ]);
}

#[test]
fn a_failure_names_types_and_yields_to_what_decides_without_it() {
    check(&[
        ("object.s < 1", "fails: `<` does not take a string and an integer"),
        ("object.n / object.zero", "fails: `/` overflows or divides by zero"),
        ("9223372036854775807 + object.n", "fails: `+` overflows or divides by zero"),
        ("object.s.field", "fails: a string has no fields"),
        ("object.n.exists(x, true)", "fails: cannot loop over an integer"),
        ("!object.s", "fails: expected a boolean, and this is a string"),
        ("'a'.matches(object.s + '(')", "fails: this is not a valid regular expression"),
        ("[object.s < 1 && false, object.s < 1 || true]", "[false,true]"),
        ("[['a', 1].exists(x, x > 0), ['a', 1].all(x, x < 0)]", "[true,false]"),
    ]);
}

#[test]
fn a_predicate_that_fails_passes_and_says_why() {
    let object = object();
    for text in ["object.s < 1", "!(object.s < 1)", "object.n", "became(object.s < 1)"] {
        let decided = compile(text).unwrap().decide(Scope::of(object.as_ref()));
        assert_eq!((decided.result, decided.failure.is_some()), (Verdict::Unknown, true), "{text}");
    }
}

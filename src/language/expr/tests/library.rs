//! The functions that the API server adds to CEL's core. `tests/live/cel.rs` puts the same table to a server.

use super::{assert_none, compile, shown, values::check};
use crate::{
    language::expr::{eval::Scope, functions::FUNCTIONS},
    model::{change::Change, value::Value},
};

const TABLE: &str = include_str!("../../../../fixtures/expressions.txt");

#[test]
fn every_row_has_its_value_and_so_has_what_it_is_printed_as() {
    let object: serde_json::Value = serde_json::from_str(TABLE.lines().next().unwrap()).unwrap();
    let change = Change::Created(Value::from(&object));
    let mut wrong = Vec::new();
    for (text, wanted) in TABLE.lines().filter_map(|line| line.split_once(" => ")) {
        let again = compile(text).and_then(|expr| compile(&expr.to_string()));
        for expr in [compile(text), again] {
            let found = expr.map_or_else(|error| error.to_string(), |expr| shown(&expr, &change));
            if found != wanted {
                wrong.push(format!("{text}  gives {found}, not {wanted}"));
            }
        }
    }
    assert_none(&wrong);
}

#[test]
fn an_absent_value_acts_as_zero_in_them_too() {
    for (text, wanted) in [
        ("[double(X), bool(X), type(X), dyn(X)]", r#"[0.0,false,"null_type",null]"#),
        (
            "[X.charAt(0), X.substring(0), X.upperAscii(), X.join('-'), ['a', X].join('-'), X.find('a')]",
            r#"["","","","","a-",""]"#,
        ),
        ("['%s:%d'.format([X, X]), X.indexOf('a'), X.findAll('a'), X.reverse()]", r#"[":0",-1,[],null]"#),
        ("[X.sort(), X.distinct(), X.slice(0, 0), X.sortBy(x, x), X.transformList(i, x, x)]", "[[],[],[],[],[]]"),
        ("[X.transformMap(k, v, v), X.all(k, v, false), X.isSorted(), X.sum(), X.min()]", "[{},true,true,0,null]"),
        ("[[1, X, -1].sort(), ['a', X].min(), [1, X].sum()]", "[[-1,null,1],null,1]"),
        ("[sets.contains(X, []), sets.contains([''], [X]), sets.intersects(X, [1])]", "[true,false,false]"),
        ("[optional.of(X).hasValue(), X.last().hasValue(), X.?a.value(), [?X.first()]]", "[false,false,null,[]]"),
        ("[timestamp(X).getFullYear(), duration(X).getHours()]", "[null,0]"),
        ("[quantity(X).isLessThan(quantity('1n')), quantity(X) == quantity('0'), isQuantity(X)]", "[true,true,false]"),
        ("[quantity(X).add(quantity(X)).add(2).asInteger(), sign(quantity(X))]", "[2,0]"),
        ("[semver(X).isLessThan(semver('0.0.1')), semver(X, true).major(), isSemver(X)]", "[true,0,false]"),
    ] {
        check(&[(&text.replace('X', "object.missing"), wanted)]);
    }
}

#[test]
fn what_the_server_refuses_and_has_one_plain_meaning_is_taken() {
    check(&[
        ("[quantity(object.n), quantity(object.half), quantity('1.5Gi').asInteger()]", r#"["7","0.5",1610612736]"#),
        (
            "[quantity('1Gi') > quantity('1G'), semver('1.2.3') <= semver('1.2.3-rc'), quantity('1').sign()]",
            "[true,false,1]",
        ),
        (
            "['1.10.0', '1.9.0'].sortBy(v, semver(v)) + [[quantity('1k'), quantity('2')].max()]",
            r#"["1.9.0","1.10.0","1000"]"#,
        ),
        (
            "[[2, 1.5, 1].sort(), [1, 1.0, 0.0 / 0.0, 0.0 / 0.0].distinct().size(), 'añb'.reverse()]",
            r#"[[1,1.5,2],3,"bña"]"#,
        ),
        ("['b1', 'a2', 'b0', 'a1'].sortBy(s, s.charAt(0))", r#"["a2","a1","b1","b0"]"#),
        ("object.metadata.annotations.`a.io/b` == ''", "true"),
    ]);
}

#[test]
fn a_failure_says_what_was_wanted_and_shows_no_value() {
    let object = Change::Created(Value::map([("s", Value::text("hunter2"))]));
    for (text, wanted) in [
        ("double(S)", "`double` takes a number"),
        ("double('1e999' + S.substring(7))", "`double` takes a number"),
        ("bool(S)", "`bool` takes true"),
        ("S.charAt(8)", "from 0 to the size"),
        ("S.substring(2, 1)", "from 0 to the size"),
        ("[S].slice(-1, 1)", "from 0 to the size"),
        ("S.indexOf(1)", "looks for a string"),
        ("[S, 1].join()", "a list of strings"),
        ("S.join()", "`join` does not take a string"),
        ("'%d'.format([S])", "a fitting value"),
        ("'%s %s'.format([S])", "a fitting value"),
        ("[[S]].flatten(-1)", "depth"),
        ("[S, 1].sort()", "one type that has an order"),
        ("[1.0, 0.0 / 0.0].max()", "one type that has an order"),
        ("[[S]].sortBy(x, x)", "one type that has an order"),
        ("[S].sum()", "numbers or durations"),
        ("[9223372036854775807, 1].sum()", "overflow"),
        ("[S, S].transformMapEntry(i, s, {s: i})", "the same key"),
        ("[S].transformMapEntry(i, s, s)", "expected a map"),
        ("[S].transformMap(i, s, s)", "expected a string"),
        ("S.findAll('a', S)", "an integer as its limit"),
        ("timestamp(0).getHours(S)", "time zone"),
        ("quantity(S)", "an amount such as"),
        ("['1e2147483647'].map(q, quantity(q))", "28 digits"),
        ("['1e-2147483648'].map(q, quantity(q))", "28 digits"),
        ("quantity('7e28').add(quantity('7e28'))", "28 digits"),
        ("quantity('500m').asInteger()", "a whole number"),
        ("semver(S)", "a version such as"),
        ("semver('1.0.0-' + lists.range(99).map(n, S).join('.'))", "at most 256 bytes"),
        ("semver('1.0.0').compareTo(quantity('1'))", "does not take a version and a quantity"),
    ] {
        let found = shown(&compile(&text.replace('S', "object.s")).unwrap(), &object);
        assert!(found.starts_with("fails") && found.contains(wanted) && !found.contains("hunter2"), "{text}: {found}");
    }
}

#[test]
fn no_arguments_make_a_function_panic() {
    let samples = "[object.none, null, true, -1, 9223372036854775807, 0.5, '', 'é%', [], [1, 'a'], {'a': 1}, timestamp(0), \
                   duration('1s'), quantity('1'), semver('1.0.0'), int]";
    let samples = compile(samples).unwrap().evaluate(Scope::of_object(&Value::Absent)).result.unwrap();
    let samples = samples.items();
    for row in FUNCTIONS {
        let mut values = 0;
        for count in (row.takes.len() - row.optional..=row.takes.len()).map(|count| u32::try_from(count).unwrap()) {
            for choice in 0..samples.len().pow(count) {
                let args = (0..count).map(|place| samples[choice / samples.len().pow(place) % samples.len()].clone());
                let args: Vec<_> = args.collect();
                values += usize::from(row.function.cost(&args) < 1000 && row.function.apply(&args).is_ok());
            }
        }
        assert!(values > 0 || row.name == "passed", "`{}` never gave a value", row.name);
    }
}

#[test]
fn work_that_outgrows_the_arguments_is_paid_for() {
    let numbers = |count: i64| Value::list((0..count).map(|number| Value::Int(number * 7919 % count)));
    let object =
        Value::map([("text", Value::text("A".repeat(100_000))), ("few", numbers(3000)), ("many", numbers(100_000))]);
    let exceeds = |text: &str| {
        let failure = compile(text).unwrap().evaluate(Scope::of_object(&object)).failure;
        failure.is_some_and(|failure| failure.cause.contains("cost budget"))
    };
    for text in [
        "lists.range(9223372036854775807)",
        "object.few.map(n, '').join(object.text)",
        "object.text.replace('', object.text, 1000000)",
        "object.text.findAll('A')",
        "object.many.sort()",
        "object.many.sortBy(n, n)",
        "object.many.transformMapEntry(i, n, {string(n): 0})",
        "object.few.all(n, timestamp(n).getHours('Europe/Paris') >= 0)",
        "object.few.all(i, a, object.few.all(j, b, true))",
        "object.few.all(n, sets.contains(object.few, [n]))",
        "object.few.all(n, object.few.distinct().size() > 0)",
        "object.few.all(n, object.text.substring(n) != '')",
    ] {
        assert!(exceeds(text), "{text}");
    }
    for text in [
        "object.few.sort()",
        "sets.equivalent(object.many, object.many.distinct())",
        "object.many.map(n, 0.0 / 0.0).distinct()",
    ] {
        assert!(!exceeds(text), "{text}");
    }
}

#[test]
fn a_pattern_that_is_not_re2_is_refused_with_its_spelling_there() {
    for (pattern, advice) in [("(?x) a b", "no flag `x`"), (r"\u{e9}", r"`\x{e9}`"), (r"[\w--\d]", "`[A-Za-z_]`")] {
        let cause = crate::language::expr::pattern::compile(pattern).unwrap_err();
        assert!(cause.contains("not RE2") && cause.contains(advice), "{cause}");
    }
}

//! Conversions, timestamps, durations and the clock.

use super::{compile, values::check};
use crate::{
    language::expr::{clock::Clock, eval::Scope},
    model::{change::Verdict, value::Value},
};

#[test]
fn conversions_are_those_of_cel() {
    check(&[
        ("[string(7), string(-0.5), string(true), string('a')]", r#"["7","-0.5","true","a"]"#),
        ("[int('-12'), int(1.9), int(-1.9), int(object.n)]", "[-12,1,-1,7]"),
        ("int(timestamp('2001-09-09T01:46:40Z'))", "1000000000"),
        ("int(timestamp('1969-12-31T23:59:59.5Z'))", "-1"),
        ("string(timestamp(86400))", r#""1970-01-02T00:00:00Z""#),
        ("string(timestamp('2030-01-01T01:30:00.250+02:00'))", r#""2029-12-31T23:30:00.25Z""#),
        ("string(timestamp('9999-12-31T23:59:59Z'))", r#""9999-12-31T23:59:59Z""#),
        ("int(object.s)", "fails: `int` takes a whole number of 64 bits"),
        ("int(object.half * 1e30)", "fails: `int` takes a whole number of 64 bits"),
        ("string(object.ns)", "fails: `string` does not take a list"),
        ("timestamp(object.s)", "fails: `timestamp` takes a time such as 2030-01-31T12:00:00Z"),
    ]);
    for text in ["2030-01-01", "2030-01-01T00:00:00", "2030-02-30T00:00:00Z", "0000-01-01T00:00:00Z"] {
        assert!(compile(&format!("timestamp('{text}')")).is_err(), "{text}");
    }
}

#[test]
fn a_duration_is_written_as_in_go() {
    for (text, seconds) in [
        ("0", "0"),
        ("-0", "0"),
        ("1h30m", "5400"),
        ("1.5h30m", "7200"),
        ("30s1m", "90"),
        ("-.5s", "-0.5"),
        ("+5.s", "5"),
        ("1ms2us3ns", "0.001002003"),
        ("4µs", "0.000004"),
        ("0.3333333333333333333333333333333333333333333h", "1199.999999999"),
        ("2562047h47m16.854775807s", "9223372036.854775807"),
    ] {
        check(&[(&format!("string(duration('{text}'))"), &format!("\"{seconds}s\""))]);
    }
    for text in ["5", "s", ".s", "-", "1d", "1 h", "1h 5m", "1h5", "1.2.3s", "1h-5m", "2562048h", &"9".repeat(60)] {
        assert!(compile(&format!("duration('{text}')")).is_err(), "{text}");
    }
}

#[test]
fn times_add_up_and_compare() {
    let start = regex::Regex::new(r"\bT\b").unwrap();
    for (text, wanted) in [
        ("T + duration('90m')", r#""2030-01-01T01:30:00Z""#),
        ("duration('1s') + T - duration('2s')", r#""2029-12-31T23:59:59Z""#),
        ("T - timestamp('2029-12-31T00:00:00Z')", r#""86400s""#),
        ("-(duration('1m') + duration('2s') - duration('1s'))", r#""-61s""#),
        ("[T == timestamp('2030-01-01T02:00:00+02:00'), T < T + duration('1ns'), T > T]", "[true,true,false]"),
        ("[duration('60s') == duration('1m'), duration('1h') <= duration('59m')]", "[true,false]"),
        ("[T, T].map(t, t - T)", r#"["0s","0s"]"#),
        ("T + T", "fails: `+` does not take a timestamp and a timestamp"),
        ("timestamp('9999-12-31T23:59:59Z') + duration('1s')", "fails: `+` gives a time that is out of range"),
        ("T - timestamp('0001-01-01T00:00:00Z')", "fails: `-` gives a time that is out of range"),
    ] {
        let text = start.replace_all(text, "timestamp('2030-01-01T00:00:00Z')");
        check(&[(&text, wanted)]);
    }
}

#[test]
fn an_absent_time_stays_absent_and_an_absent_delay_is_none() {
    check(&[
        ("timestamp(object.missing)", "absent"),
        ("timestamp(object.blank)", "absent"),
        ("timestamp(object.missing) + duration('1s')", "absent"),
        ("duration('1s') + timestamp(object.missing) - duration('5s')", "absent"),
        ("timestamp(0) - timestamp(object.missing)", "absent"),
        ("timestamp(object.missing) - timestamp(object.missing)", "absent"),
        ("string(timestamp(object.missing))", "absent"),
        ("passed(timestamp(object.missing) + duration('1s'))", "false"),
        ("[timestamp(object.missing) < timestamp(0), timestamp(object.missing) == timestamp(0)]", "[true,false]"),
        ("timestamp(0) + duration(object.missing)", r#""1970-01-01T00:00:00Z""#),
        ("duration(string(int(object.missing)) + 's')", r#""0s""#),
    ]);
}

/// Whether all of the instants have passed at second 100, the next that will, and the digest of those that have.
fn ask(seconds: &str) -> (Verdict, Option<i64>, u64) {
    let clock = Clock::at(jiff::Timestamp::from_second(100).unwrap());
    let expr = compile(&format!("!(false in {seconds}.map(s, passed(timestamp(s))))")).unwrap();
    let verdict = expr.decide(Scope { clock: Some(&clock), ..Scope::of_object(&Value::Absent) }).result;
    (verdict, clock.next().map(jiff::Timestamp::as_second), clock.passed())
}

#[test]
fn the_clock_tells_when_an_answer_can_next_change_and_what_has_passed() {
    assert_eq!(ask("[300, 101, 200]"), (Verdict::No, Some(101), 0));
    assert_eq!(ask("['9999-12-31T23:59:59Z']"), (Verdict::No, None, 0));
    let (verdict, next, digest) = ask("[100, 7]");
    assert_eq!((verdict, next), (Verdict::Yes, None));
    assert_eq!(ask("[7, 500, 100, 7]"), (Verdict::No, Some(500), digest));
    assert!(![0, ask("[100]").2, ask("[100, 8]").2].contains(&digest));
    check(&[("passed(timestamp(0))", "fails: the time is not known here")]);
}

#[test]
fn parsing_is_paid_for() {
    let object = Value::map([("long", Value::text("1s".repeat(1_100_000)))]);
    let failure = compile("duration(object.long)").unwrap().evaluate(Scope::of_object(&object)).failure;
    assert!(failure.unwrap().cause.contains("cost budget"));
}

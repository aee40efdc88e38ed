//! Every mistake is caught at load. In these tables `«` marks where the caret must start.

use super::rule;
use crate::language::rules::load::load_text;

/// Each row is a file, a part of the message, and a part of the help.
#[track_caller]
pub(super) fn check(rows: &[(String, &str, &str)]) {
    let mut wrong = Vec::new();
    for (marked, message, help) in rows {
        let text = marked.replace('«', "");
        let Err(error) = load_text("rules.yaml", &text) else {
            wrong.push(format!("this loads:\n{text}"));
            continue;
        };
        let (before, _) = marked.split_once('«').unwrap();
        let line = before.split('\n').count();
        let column = before.rsplit('\n').next().unwrap().chars().count() + 1;
        let shown = error.to_string();
        let placed = shown.contains(&format!("rules.yaml:{line}:{column}\n")) && shown.contains('^');
        if !placed || !error.message().contains(message) || !error.helps().join("\n").contains(help) {
            wrong.push(format!("wanted {line}:{column}, `{message}` and `{help}`:\n{shown}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
fn an_error_shows_the_file_the_line_a_caret_and_the_fix() {
    let error = load_text("rules.yaml", &rule("when: deleting() && becmae(object.spec.paused)")).unwrap_err();
    let wanted = "\
unknown function `becmae`
 --> rules.yaml:5:25
  |
5 |     when: deleting() && becmae(object.spec.paused)
  |                         ^^^^^^
  |
  = help: did you mean `became`?";
    assert_eq!(error.to_string(), wanted);
}

#[test]
fn unknown_names_get_a_suggestion() {
    check(&[
        (rule("when: capi.«pasued()"), "unknown function `capi.pasued`", "`capi.paused`"),
        (rule("when: «paused()"), "unknown function", "`capi.paused`"),
        (rule("when: object.metadata.name.«startswith('a')"), "unknown function", "`startsWith`"),
        (rule("when: «startsWith(object.a, 'a')"), "unknown function", "it is a method"),
        (rule("when: «objetc.spec.paused"), "unknown variable", "`object`"),
        (rule("when: «spec.paused"), "unknown variable", "`object.spec`"),
        (rule("when: capi.«paused"), "unknown variable", "`capi.paused()`"),
        (rule("when: event == «'updated'"), "no event", "`update`"),
        (
            rule("when: changed(object.metadata.annotations.acme.io/«tier)"),
            "unknown variable",
            "annotation(\"a.io/b\")",
        ),
        (rule("when: object.spec.volumes[«*].name == 'a'"), "syntax error", ".map(x, x.name)"),
        (rule("map: [{ref: {kind: Pod, from: object.a.map(v, «v.b)}}]"), "unknown key", "at a comma"),
        (rule("when: object.a == 'b[*]' «and true"), "syntax error", "write `&&`"),
        (rule("when: event != «'creat'"), "no event", "`create`"),
        (rule("when: event in ['update', «'del']"), "no event", "delete"),
        (rule("map: [{use: «capi.clusterToObject}]"), "unknown mapper", "`capi.clusterToObjects`"),
        (rule("«wehn: 'true'"), "unknown key `wehn`", "`when`"),
        (rule("map:\n  - «lokup: {kind: Pod}"), "unknown key", "`lookup`"),
        (rule("map:\n  - lookup: {kind: Pod, «label: {}}"), "unknown key", "`labels`"),
        ("version: 1\n«rule: []".into(), "unknown key", "`rules`"),
        ("version: 1\nrules: [{name: r, watch: {kind: Pod, «namespaces: a}}]".into(), "unknown key", "`namespace`"),
        (rule("map: [{use: capi.clusterToObjects, with: {«knid: Pod}}]"), "no parameter `knid`", "`kind`"),
        (rule("map: [{use: «capi.clusterToObjects}]"), "needs its parameter `kind`", "with: {kind:"),
        (rule("") + "mappers:\n  m(kind):\n    - owner: {kind: «$knd}", "unknown parameter", "`kind`"),
        (rule("") + "predicates:\n  p(name): label('a') == «nmae", "unknown variable", "`name`"),
        (rule("map: [{owner: {kind: «Deployment}}]"), "no kind `Deployment`", "`Deployment.apps`"),
        (rule("map: [{use: capi.clusterToObjects, with: {kind: «pods}}]"), "not a kind", "`Pod`"),
    ]);
}

#[test]
fn the_caret_finds_its_token_in_every_style_of_scalar() {
    let row = |text: String| (text, "unknown function `nope`", "");
    check(&[
        row(rule("when: \"label(\\\"a\\\") == \\\"é\\\" && «nope()\"")),
        row(rule("when: 'label(''a'') == ''nope'' && «nope()'")),
        row(rule("when: >-\n  deleting() &&\n  «nope()")),
        row(rule("when: |\n  deleting() &&\n\n    «nope()")),
        row(rule("when: | # deleting() or nope()\n  deleting() && «nope()")),
        row(rule("when: deleting() &&\n  «nope()")),
        row(rule("# é\nwhen: label('日本') == 'é' && «nope()")),
        row(rule("when: deleting() && «nope()").replace('\n', "\r\n")),
        row(rule("") + "---\nversion: 1\npredicates:\n  p: {expr: «nope()}"),
    ]);
}

#[test]
fn a_yaml_error_is_placed_rightly_after_text_outside_ascii() {
    check(&[
        (
            rule("# 日本語のコメント\nwhen: object.a ? true «: false"),
            "not allowed",
            "put the whole expression in quotes",
        ),
        (rule("# 日本語のコメント\nwhen: «!object.a || object.b"), "`!`", "in quotes"),
    ]);
}

#[test]
fn wrong_numbers_of_arguments() {
    check(&[
        (rule("when: «became()"), "`became` takes 1 argument, not 0", ""),
        (rule("when: «changed()"), "`changed` takes", ""),
        (rule("when: «hasLabel('a', 'b')"), "takes 1 argument, not 2", "hasLabel(key)"),
        (rule("when: capi.«paused(object)"), "takes 0 arguments, not 1", ""),
        (rule("when: object.a.«startsWith()"), "takes 1 argument, not 0", ""),
        (rule("when: object.a.«exists(true)"), "takes 2 or 3 arguments, not 1", ""),
        (rule("when: object.a.«matches()"), "takes 1 argument, not 0", ""),
        (rule("when: size(«added(object.a, 'b', 'c')) > 0"), "takes 1 or 2 arguments, not 3", ""),
        (rule("when: regex.«replace('a', 'b') == ''"), "takes 3 arguments, not 2", ""),
    ]);
}

#[test]
fn what_other_hosts_of_cel_have_is_refused_by_name() {
    let row = |(text, name, help): (&str, &str, &'static str)| {
        (rule(&format!("when: {text}")), format!("`{name}` is not supported"), help)
    };
    for (file, message, help) in [
        ("«self.a", "self", "`object`"),
        ("«oldSelf.hasValue()", "oldSelf", "`oldObject`"),
        ("«request.operation == 'CREATE'", "request", "`event`"),
        ("«variables.ready", "variables", "`predicates`"),
        ("cel.«bind(x, 1, x > 0)", "cel.bind", "`predicates`"),
        ("authorizer.«group('').size() > 0", "authorizer.group", ""),
        ("«uint(object.a) > 1", "uint", "`int`"),
        ("type(object.a) == «bytes", "bytes", ""),
        ("base64.«decode(object.a) == ''", "base64.decode", ""),
        ("url(object.a).«getHost() == ''", "getHost", "`find`"),
        ("«isIP(object.a)", "isIP", "`matches`"),
        ("math.«greatest(1, 2) > 1", "math.greatest", "max()"),
        ("«math.sign(1) > 0", "math", ""),
        ("format.«dns1123Label() == 1", "format.dns1123Label", ""),
    ]
    .map(row)
    {
        check(&[(file, &message, help)]);
    }
}

#[test]
fn mistakes_with_the_functions_of_the_api_server() {
    check(&[
        (rule("when: object.«a.isLessThan(quantity('1'))"), "takes a quantity or a version", "`quantity(object.a)`"),
        (rule("when: object.«a.getHours() > 1"), "takes a timestamp or a duration", "`timestamp(object.a)`"),
        (rule("when: quantity(object.a) == «'1Gi'"), "is a quantity", "`quantity(\"1Gi\")`"),
        (rule("when: «quantity(object.a) + quantity('1') == null"), "does not take quantities", ".add("),
        (rule("when: quantity(«'1GB').isInteger()"), "an amount such as", ""),
        (rule("when: semver(«'v1.2').major() > 1"), "`semver(text, true)`", ""),
        (rule("when: type(object.a) == «'string'"), "this is no type", "without quotes"),
        (rule("when: timestamp(0).getHours(«'Mars/Base') > 1"), "no such time zone", "Europe/Paris"),
        (rule("when: size(«'%.2f'.format([1.0])) > 1"), "%f and %e are not part", ""),
        (rule("when: object.«a.hasValue()"), "expected an optional", "object.?"),
        (rule("when: size([object«.?a]) > 1"), "an optional must end", ""),
        (rule("when: object.a.all(x, «x, true)"), "both variables", ""),
        (rule("when: object.a.«substring() == ''"), "takes 1 or 2 arguments, not 0", ""),
        (rule("when: sets.«contain(object.a, [])"), "unknown function", "`sets.contains`"),
        (rule("when: changedExcept(object.a.«map(x, x))"), "takes paths", "map(c, c.message)"),
        (rule("when: changedExcept(object.a.«map(x, object.b))"), "takes paths", ""),
        (rule("when: changedExcept(object.a.map(x, x.b).«c)"), "takes paths", ""),
    ]);
}

#[test]
fn bad_syntax_bad_regexes_and_what_is_outside_the_subset() {
    check(&[
        (rule("when: object.a.matches(«'(a')"), "bad regular expression: unclosed group", ""),
        (rule("when: object.a.matches(«'(a{999}){999}')"), "bad regular expression", ""),
        (rule("when: p(«'[')") + "predicates:\n  p(x): object.a.matches(x)", "bad regular expression", ""),
        (rule("when: regex.replace(object.a, 'a', «r'\\1') == ''"), "group's number", ""),
        (rule("when: object.a «= 1"), "syntax error", "`==`"),
        (rule("when: object.a «and object.b"), "syntax error", "`&&`"),
        (rule("when: became(object.«a"), "ends too early", ""),
        (rule("when: «''"), "empty", ""),
        (rule("when: «frobnicate(object.a) > 1"), "unknown function", ""),
        (rule("when: object.a == «1u"), "not part of this language", ""),
        (rule("when: object.a == «b'a'"), "not part of this language", ""),
        (rule("when: object«.?a == 1"), "must end in `.orValue", ""),
        (rule("when: «has(object)"), "takes a field", ""),
        (rule("when: became(«changed(object.a))"), "already compares two", ""),
        (rule("when: «source.a"), "only in a mapper", "`object`"),
        (rule("waitsFor: «became(object.a)"), "describes a state", ""),
        (rule("map:\n  - owner: {kind: Pod}\n  - where: «changed(object.a)"), "only the watched object", "source"),
    ]);
}

#[test]
fn text_pasted_from_a_page_is_named_as_such() {
    check(&[
        (rule("when: object.a ==«\u{a0}1"), "a no-break space", "a plain one"),
        (rule("when: hasLabel(«“a”)"), "a curly quote", "a plain one"),
        ("«version:\u{a0}1\nrules:\u{a0}[]".into(), "expected a mapping", "line 1 has a no-break space"),
        ("version: «'1'".into(), "a whole number, without quotes", ""),
        ("version: 1\nrules: «all".into(), "expected a list", ""),
    ]);
}

#[test]
fn cycles_and_duplicates() {
    check(&[
        (rule("") + "predicates:\n  a: b()\n  b: deleting() && «a()", "cycle: a -> b -> a", ""),
        (rule("") + "predicates:\n  a(x): «a(x)", "cycle: a -> a", ""),
        (rule("") + "mappers:\n  a: [{use: b}]\n  b: [{union: [[{use: «a}]]}]", "cycle: a -> b -> a", ""),
        (rule("") + "  - {name: «r, watch: Pod}", "already a rule named `r`", "rules.yaml:3:11"),
        (rule("") + "predicates:\n  p: 'true'\n  «p(x): x", "already a predicate", "rules.yaml:7:6"),
        (rule("") + "predicates:\n  p: 'true'\n  «p: 'false'", "duplicate", ""),
        (rule("") + "mappers:\n  m: []\n  «m(x): []", "already a mapper", "rules.yaml:7:3"),
        (rule("") + "predicates:\n  «p(x, x): x", "already a parameter", ""),
        (rule("when: 'true'\n«when: 'false'"), "duplicate", ""),
    ]);
}

#[test]
fn a_condition_that_cannot_be_boolean() {
    check(&[
        (rule("when: «1"), "expected a boolean, and this is a number", ""),
        (rule("when: «label('a')"), "this is a string", "compare it"),
        (rule("when: object.metadata.«deletionTimestamp"), "this is a string", "`has`"),
        (rule("when: «added(object.a)"), "this is a list", "size(added(object.a)) > 0"),
        (rule("when: became(«size(object.a))"), "this is a number", ""),
        (rule("when: deleting() && «'a'"), "this is a string", ""),
        (rule("when: «p()") + "predicates:\n  p: size(object.a)", "this is a number", ""),
        (rule("map: [{where: «event}]"), "this is a string", ""),
        (rule("when: «condition('Ready')"), "expected a boolean", ".status == \"True\""),
        (rule("when: '«null'"), "expected a boolean", ""),
    ]);
}

#[test]
fn an_unquoted_negation_is_never_read_as_a_tag() {
    let negations = [
        "!object.spec.paused",
        "!object.a && object.b",
        "!object.a || object.b",
        "! object.spec.paused",
        "!deleting()",
        "!capi.paused() && capi.infrastructureReady()",
        "!(object.a && object.b)",
        "!hasLabel(\"a\")",
        "!hasLabel('a') && deleting()",
        "!!object.a",
        "!true",
    ];
    let places = [
        rule("when: «X"),
        rule("when:\n  «X"),
        rule("waitsFor: «X"),
        rule("map:\n  - where: «X"),
        rule("") + "predicates:\n  p: «X\n",
    ];
    let rows =
        negations.iter().flat_map(|text| places.iter().map(|file| (file.replace('X', text), "`!`", "in quotes")));
    check(&rows.collect::<Vec<_>>());
    for text in negations {
        load_text("rules.yaml", &rule(&format!("when: >-\n  {text}"))).unwrap();
    }
}

#[test]
fn slips_of_shape_are_not_taken_for_defaults() {
    check(&[
        ("«rules: []".into(), "no `version`", "version: 1"),
        ("version: «2\nrulez: []".into(), "version 2 is not known", "reads version 1"),
        (rule("map:\n  - «where: 'true'\n    owner: {kind: Pod}"), "only one of", "its own `-`"),
        (rule("map: [«{}]"), "needs one of", ""),
        (rule("map: [{ref: {kind: Pod, from: «deleting()}}]"), "must give a name", ""),
        (rule("map: [{lookup: {kind: Pod, labels: {env: «prod}}}]"), "unknown variable", "'\"prod\"'"),
        (rule("map: [{lookup: {kind: Pod, fields: {«a b: object.a}}}]"), "not a field path", ""),
    ]);
    for empty in
        ["when:", "when: ~", "when: null", "map:", "waitsFor:", "map:\n  - where:", "map:\n  - {where: ~, use: a}"]
    {
        let error = load_text("rules.yaml", &rule(empty)).map(drop).expect_err(empty);
        assert!(error.place().is_some_and(|place| place.line() >= 5), "{empty}: {error}");
    }
}

#[test]
fn an_empty_value_never_widens_a_rule() {
    for (predicate, watch, step) in [
        ("«~", "", "where: true"),
        ("true", "labels: «~", "where: true"),
        ("true", "namespace: «~", "where: true"),
        ("true", "name: «~", "where: true"),
        ("true", "", "owner: {kind: Pod}, where: «~"),
        ("true", "", "ref: {kind: Pod, from: object.a, namespace: «~}"),
    ] {
        let rule = format!("{{name: r, watch: {{kind: Pod, {watch}}}, map: [{{{step}}}]}}");
        let marked = format!("{{version: 1, predicates: {{p: {predicate}}}, rules: [{rule}]}}");
        check(&[(marked, "the value is missing", "")]);
    }
    assert!(load_text("rules.yaml", &rule("when: event + '-x' == object.a")).is_ok());
}

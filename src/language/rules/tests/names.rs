//! Parameters, and the names that a file may take for itself.

use serde_json::json;

use super::{mistakes::check, rule};
use crate::{
    diagnostic::error::{Result, Source},
    language::{
        expr::{eval::Scope, functions::FUNCTIONS, syntax::Snippet},
        rules::{file::RuleFile, load::Loader, registry::Registry},
    },
    model::value::Value,
};

fn loader(text: &str) -> Loader {
    let mut loader = Loader::new(Registry::standard().unwrap());
    loader.add_text("rules.yaml", text).unwrap();
    loader
}

fn value_of(registry: &Registry, text: &str) -> String {
    let expr = registry.compiler().compile(&Snippet::standalone("test", text), &[]).unwrap();
    expr.evaluate(Scope::of_object(&Value::Absent)).result.unwrap().to_json().to_string()
}

const PARAMS: &str = "params: {text: '', count: 1, share: 0.5, on: false, list: [a], delay: 10m}\n";

#[test]
fn a_parameter_is_read_as_the_type_of_its_default() {
    let mut loader = loader(&(rule("when: params.on") + PARAMS));
    let all = "[params.text, params.count, params.share, params.on, params.list.map(x, x), params.delay]";
    assert_eq!(value_of(&loader.registry, all), r#"["",1,0.5,false,["a"],"10m"]"#);
    let before = loader.finish().unwrap();
    for (name, text) in [("text", "12"), ("count", "12"), ("share", "2"), ("on", "true"), ("list", r#"["b"]"#)] {
        loader.set_param(name, text).unwrap();
    }
    loader.set_param_value("delay", &json!("1h")).unwrap();
    assert_eq!(value_of(&loader.registry, all), r#"["12",12,2,true,["b"],"1h"]"#);
    assert!(!before[0].does_the_same_as(&loader.finish().unwrap()[0]));

    let said = |result: Result<()>| result.unwrap_err().on_one_line();
    assert!(said(loader.set_param("conut", "1")).ends_with("no parameter `conut`; did you mean `count`?"));
    assert!(said(loader.set_param("count", "1.5")).contains("takes an integer, and this is a double"));
    assert!(said(loader.set_param("on", "yes")).contains("takes a boolean, and this is a string"));
    assert!(said(loader.set_param_value("text", &json!(1))).contains("takes a string, and this is an integer"));
}

#[test]
fn mistakes_with_parameters() {
    check(&[
        (rule("when: params.«no") + PARAMS, "there is no parameter `no`", "`on`"),
        (rule("when: params.«on"), "there is no parameter `on`", "declare it"),
        (rule("when: «on") + PARAMS, "unknown variable", "`params.on`"),
        (rule("when: size(«params) > 0") + PARAMS, "no value by itself", "`params.NAME`"),
        (rule("when: params.«text") + PARAMS, "expected a boolean", ""),
        (rule("when: duration(params.«a) > duration('1s')") + "params: {a: 1d}", "`duration` takes a length", ""),
        (rule("") + "params: {«a: }", "has no default", "its type"),
        (rule("") + "params: {«a-b: 1}", "cannot be the name", ""),
        (rule("") + "params: {a: 1}\n---\nversion: 1\nparams: {«a: 2}", "with another default", "rules.yaml:6"),
    ]);
}

#[test]
fn a_files_names_shadow_functions_and_variables() {
    let predicates = "
predicates:
  passed: '1'
  string(x): x + 1
  now: '3'
  waiter.ready: '4'
  params.size: '5'
  both(waiter, params): waiter.a + params.a
mappers:
  of(waiter, params): [{where: waiter == params}]";
    let loader = loader(&(rule("when: passed() == 1\nmap: [{use: of, with: {waiter: 1, params: 1}}]") + predicates));
    loader.finish().unwrap();
    let all = "[passed(), string(1), now(), waiter.ready(), params.size(), both({'a': 2}, {'a': 4})] \
               + [7].map(waiter, waiter) + [{'a': 8}].map(params, params.a)";
    assert_eq!(value_of(&loader.registry, all), "[1,2,3,4,5,6,7,8]");
}

#[test]
fn a_files_names_shadow_every_function_and_type() {
    let special =
        "or first optMap optFlatMap unwrapOpt find findAll sortBy transformMap uint url math.abs cel.bind list";
    let later =
        FUNCTIONS.iter().map(|row| row.name).filter(|name| name.starts_with(char::is_alphabetic) && *name != "in");
    for name in later.chain(special.split(' ')) {
        let dotted = format!("mine.{name}");
        let loader = loader(&format!("version: 1\npredicates: {{{name}(x): x + 1, {dotted}(x): x + 2}}"));
        assert_eq!(value_of(&loader.registry, &format!("[{name}(1), {dotted}(1)]")), "[2,3]", "{name}");
    }
    let variables = "[1].map(int, int) + ['a'].map(sets, sets.contains('a')) + [{'a': 2}].map(request, request.a)";
    assert_eq!(value_of(&Registry::standard().unwrap(), variables), "[1,true,2]");
}

#[test]
fn a_files_names_shadow_library_entries_except_inside_the_library() {
    let later = "
predicates: {new.inner: string(1), new.outer: new.inner()}
mappers: {new.first: [{owner: {kind: Node}}], new.second: [{use: new.first}]}";
    let source = Source::new("<library>/new.yaml", later);
    let mut registry = Registry::standard().unwrap();
    registry.add_file(&source, &crate::input::yaml::parse::<RuleFile>(&source).unwrap()[0]).unwrap();
    let own = "
predicates: {new.inner: new.outer() + '2', string(x): '\"mine\"'}
mappers: {new.first: [{union: [[{use: new.second}], [{owner: {kind: Secret}}]]}]}";
    let mut loader = Loader::new(registry);
    loader.add_text("rules.yaml", &(rule("map: [{use: new.first}]") + own)).unwrap();
    assert_eq!(value_of(&loader.registry, "[new.inner(), new.outer(), string(1)]"), r#"["12","1","mine"]"#);
    assert_eq!(crate::language::rules::woken_kinds(&loader.finish().unwrap()), "Node, Secret");
}

#[test]
fn a_files_names_shadow_shorthands_and_the_object() {
    let loader = loader("version: 1\npredicates: {deleting: '1', size(x): '2', of(object): object + 1}");
    assert_eq!(value_of(&loader.registry, "[deleting(), size('abc'), of(2)]"), "[1,2,3]");
}

//! The rules that would have woken an object, and their tests, as the text of files.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use smol_str::SmolStr;

use super::{
    example::{self, Test},
    experiments::ADDED_LABEL,
    mapper::{self, Cause, Hop},
    objects::{ObjectPattern, Objects},
    path::{Path, Step},
};
use crate::{
    conventions::links::step::{LinkStep, expression_for, scalar},
    diagnostic::error::{Error, Result},
    model::{
        change::Event,
        group_kind::GroupKind,
        kind::KindRef,
        value::projection::{FieldPath, Segment},
    },
};

/// A controller that misses this many fields of a spec or a status is taken to miss them all.
const FIELDS_FOR_ALL: usize = 3;

/// The kinds that the fixture has in another version than the server prefers, which a rule must then name.
pub(super) type Versions = BTreeMap<GroupKind, SmolStr>;

/// A change that the target must hear of, among the objects that were there.
#[derive(Clone, Copy)]
pub(super) struct Case<'h> {
    pub cause: &'h Cause,
    pub target: &'h ObjectPattern,
    pub objects: &'h Objects,
}

pub(super) struct RuleFiles {
    pub rules: String,
    pub tests: String,
}

#[derive(Serialize)]
struct TestFile {
    version: u32,
    rules: String,
    tests: Vec<Test>,
}

/// One rule for each kind to watch and way from it to the target.
pub(super) fn write(name: &str, cases: &[Case<'_>], versions: &Versions) -> Result<RuleFiles> {
    let named = |kind: &GroupKind| KindRef { kind: kind.clone(), version: versions.get(kind).cloned() };
    let mut causes: BTreeMap<(String, Vec<String>), Vec<&Cause>> = BTreeMap::new();
    let mut tests: Vec<Test> = Vec::new();
    for Case { cause, target, objects } in cases {
        let way = mapper::find(cause, target, objects);
        let step = |hop: &Hop| {
            LinkStep { kind: &named(&hop.to.kind), direction: hop.direction, path: hop.path.clone() }.to_string()
        };
        let steps = match &way {
            Some(way) => way.iter().map(step).collect(),
            // With no link to follow, every object of the kind in the namespace is woken.
            None => vec![format!("lookup: {{kind: {}}}", named(&target.group_kind()))],
        };
        causes.entry((named(&cause.key.kind).to_string(), steps)).or_default().push(cause);
        let test = example::test(cause, way.as_deref(), target, objects);
        tests.extend(test.filter(|test| tests.iter().all(|other| other.name != test.name)));
    }

    let mut rules = "version: 1\nrules:\n".to_owned();
    for (index, ((watched, steps), causes)) in causes.iter().enumerate() {
        let number = if index == 0 { String::new() } else { format!("-{}", index + 1) };
        rules += &format!("  - name: {name}{number}\n    watch: {watched}\n    when: {}\n", scalar(&when(causes)));
        if !steps.is_empty() {
            rules += "    map:\n";
            rules.extend(steps.iter().map(|step| format!("      - {step}\n")));
        }
    }
    let tests = serde_saphyr::to_string(&TestFile { version: 1, rules: format!("{name}.rules.yaml"), tests });
    Ok(RuleFiles { rules, tests: tests.map_err(|cause| Error::new(format!("cannot write the test: {cause}")))? })
}

fn when(causes: &[&Cause]) -> String {
    let paths: BTreeSet<_> = causes.iter().flat_map(|cause| &cause.paths).collect();
    let is_one_of_many = |path: &Path| {
        let alike = paths.iter().filter(|other| other.0.first() == path.0.first());
        !path.is_under(&["metadata"]) && alike.count() >= FIELDS_FOR_ALL
    };
    let watched =
        paths.iter().map(|path| if is_one_of_many(path) { read(&Path(path.0[..1].to_vec())) } else { read(path) });
    let watched = Vec::from_iter(watched.collect::<BTreeSet<_>>());

    let has = |event| causes.iter().any(|cause| cause.event() == event);
    let mut terms = Vec::new();
    if watched.is_empty() {
        terms.extend(has(Event::Create).then(|| r#"event == "create""#.to_owned()));
        terms.extend(has(Event::Delete).then(|| r#"event == "delete""#.to_owned()));
    } else {
        // It is true for a create and a delete too.
        terms.push(format!("changed({})", watched.join(", ")));
    }
    // A finalizer keeps a deleted object there.
    terms.extend(has(Event::Delete).then(|| "became(deleting())".to_owned()));
    terms.join(" || ")
}

/// An expression whose value changes when that at `path` does.
fn read(path: &Path) -> String {
    let field_path = match &path.0[..] {
        [Step::Field(top), Step::Field(list), Step::Typed { r#type }, Step::Field(key)]
            if top == "status" && list == "conditions" && key == "status" =>
        {
            return format!("condition({type:?}).status");
        }
        _ if path.is_under(&["data"]) => FieldPath::of(["data"]),
        _ if path.is_under(&["metadata", "labels", ADDED_LABEL]) => FieldPath::of(["metadata", "labels"]),
        _ => path.in_each(),
    };
    let up_to_a_list = || {
        let fields = field_path.0.iter().take_while(|segment| **segment != Segment::Each);
        expression_for(&FieldPath(fields.cloned().collect()))
    };
    expression_for(&field_path).or_else(up_to_a_list).unwrap_or_default()
}

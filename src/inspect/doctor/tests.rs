//! The search for roots, on recordings and on random graphs. What people see is tested through the program.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};

use super::{
    Finding, Verdict, diagnose, report, save,
    snapshot::{Selection, Snapshot},
};
use crate::{
    input::files::files_under,
    language::rules::{
        load::{Loader, load_text},
        packs::PACKS,
        registry::Registry,
    },
    model::{
        group_kind::GroupKind,
        value::decode::{TypeMeta, decode_json},
    },
    verify::recording::{
        objects::read_objects,
        redact::{Redaction, Redactor},
    },
};

fn add(snapshot: &mut Snapshot, object: &Json, is_gone: bool) {
    let [api_version, kind] = ["apiVersion", "kind"].map(|key| object[key].as_str().unwrap().into());
    let meta = TypeMeta { api_version, kind };
    let object = decode_json(object, &snapshot.fields_of(&meta));
    snapshot.coverage.kinds.insert(GroupKind::of(&meta.api_version, &meta.kind));
    snapshot.coverage.namespaces.insert(object.namespace.clone());
    if is_gone {
        snapshot.remove(&meta, &object);
    } else {
        snapshot.add(&meta, object);
    }
}

/// The roots and verdicts after each event of a recording, in the order of their writing or else of their arrival.
fn moments(recording: &str, is_sorted: bool) -> Vec<BTreeSet<(String, Verdict)>> {
    let mut loader = Loader::new(Registry::standard().unwrap());
    loader.add_pack("capi").unwrap();
    let mut snapshot = Snapshot::new(&loader.finish().unwrap(), Selection::default());
    let path = format!("{}/fixtures/dumps/{recording}.jsonl.gz", env!("CARGO_MANIFEST_DIR"));
    let after = |event: Json| {
        add(&mut snapshot, &event["object"], event["type"] == "DELETED");
        diagnose(&mut snapshot, None, None)
            .findings
            .iter()
            .map(|finding| (finding.root.to_string(), finding.verdict))
            .collect()
    };
    let text = std::io::read_to_string(flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap()));
    let mut events: Vec<Json> = text.unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    if is_sorted {
        events.sort_by_key(|event| {
            event["object"]["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap()
        });
    }
    events.into_iter().map(after).collect()
}

#[test]
fn a_healthy_move_is_never_a_deadlock_ends_well_and_looks_alike_in_both_versions() {
    for side in ["source", "target"] {
        let all = [("v1beta1", true), ("v1beta2", true), ("v1beta2", false)];
        let all = all.map(|(version, is_sorted)| moments(&format!("move-{side}.{version}"), is_sorted));
        for moments in &all {
            let verdicts: BTreeSet<_> = moments.iter().flatten().map(|(_, verdict)| *verdict).collect();
            assert!(
                verdicts.contains(&Verdict::Blocked) && !verdicts.contains(&Verdict::Deadlock),
                "{side}: {verdicts:?}"
            );
            assert_eq!(moments.last(), Some(&BTreeSet::new()), "{side}");
        }
        let [older, newer, ..] = all;
        assert_eq!(older.len(), newer.len());
        for (line, (older, newer)) in (1..).zip(older.iter().zip(&newer)) {
            assert_eq!(older, newer, "{side}:{line}");
        }
    }
}

#[test]
fn the_packs_find_the_same_in_a_real_dump_once_it_is_redacted() {
    let mut loader = Loader::new(Registry::standard().unwrap());
    for pack in PACKS.iter() {
        loader.add_pack(pack.name).unwrap();
    }
    let rules = loader.finish().unwrap();
    let findings = |objects: &[Json]| {
        let mut snapshot = Snapshot::new(&rules, Selection::default());
        for object in objects.iter() {
            add(&mut snapshot, object, false);
        }
        diagnose(&mut snapshot, None, None).findings.iter().map(report::json).collect::<Vec<_>>()
    };
    let mut redactor = Redactor::new(&rules, Redaction::UnreadText);
    let mut redact = |object: &Json| {
        let [api_version, kind] = ["apiVersion", "kind"].map(|key| object[key].as_str().unwrap());
        save::redact(&mut redactor, &GroupKind::of(api_version, kind), &object.into())
    };
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures");
    let mut count = 0;
    let mut changed = 0;
    for path in files_under(folder.as_ref(), |name| name.ends_with(".yaml.gz")).unwrap() {
        let whole: Vec<_> = read_objects(&path, |_| true).unwrap().into_iter().map(|found| found.json).collect();
        let redacted: Vec<_> = whole.iter().map(&mut redact).collect();
        changed += usize::from(redacted != whole);
        let wanted = findings(&whole);
        assert_eq!(findings(&redacted), wanted, "{}", path.display());
        count += wanted.len();
    }
    assert!(count > 50 && changed > 50, "{count} findings in {changed} dumps");
}

#[test]
fn the_roots_of_a_random_graph_are_its_ends_and_its_closed_cycles() {
    let text = "{version: 1, waits: [{name: w, waiter: Job.a.io, needs: [{name: n, of: [{ref: {kind: Job.a.io, from: object.after}}], all: false}]}]}";
    let rules = load_text("rules", text).unwrap();
    let mut deadlocks = 0;
    crate::tests::seeded::for_all(300, 32, |choices| {
        let size = choices.among(1..9);
        let after: Vec<BTreeSet<_>> =
            (0..size).map(|_| (0..choices.among(0..3)).map(|_| choices.among(0..size)).collect()).collect();
        let mut snapshot = Snapshot::new(&rules, Selection::default());
        for (job, others) in after.iter().enumerate().rev() {
            let metadata = json!({"name": job.to_string()});
            let others = others.iter().map(usize::to_string).collect::<Vec<_>>();
            add(
                &mut snapshot,
                &json!({"apiVersion": "a.io/v1", "kind": "Job", "metadata": metadata, "after": others}),
                false,
            );
        }
        let mut ahead = after.clone();
        for _ in 0..size {
            ahead = ahead
                .iter()
                .map(|own| own.iter().flat_map(|other| &after[*other]).chain(own).copied().collect())
                .collect();
        }
        let behind = |root| BTreeSet::from_iter((0..size).filter(|job| *job != root && ahead[*job].contains(&root)));
        let wanted = (0..size).filter_map(|job| match ahead[job].first() {
            None => (!behind(job).is_empty()).then(|| (job, Verdict::Blocked, behind(job))),
            Some(first) => {
                let is_closed = ahead[job].iter().all(|other| ahead[*other].contains(&job));
                (is_closed && *first == job).then(|| (job, Verdict::Deadlock, behind(job)))
            }
        });
        let short = |finding: &Finding| {
            let mut jobs = finding.objects().map(|object| object.name.parse::<usize>().unwrap());
            (jobs.next().unwrap(), finding.verdict, jobs.collect())
        };
        let found: BTreeSet<_> = diagnose(&mut snapshot, None, None).findings.iter().map(short).collect();
        assert_eq!(found, wanted.collect(), "{after:?}");
        deadlocks += found.iter().filter(|(_, verdict, _)| *verdict == Verdict::Deadlock).count();
    });
    assert!(deadlocks > 50, "{deadlocks}");
}

#[test]
fn links_in_any_shape_give_no_deadlock_and_leave_no_unwell_object_out() {
    let rules =
        load_text("rules", "{version: 1, waits: [{name: w, waiter: Other.a.io, needs: [{name: n, any: true}]}]}")
            .unwrap();
    let mut held = 0;
    crate::tests::seeded::for_all(300, 96, |choices| {
        let size = choices.among(1..9);
        let mut snapshot = Snapshot::new(&rules, Selection::default());
        for number in 0..size {
            let mut others =
                || (0..choices.among(0..3)).map(|_| format!("t{}", choices.among(0..size))).collect::<Vec<_>>();
            let [owners, references] = [others(), others()].map(|names| {
                names
                    .iter()
                    .map(|name| json!({"apiVersion": "a.io/v1", "kind": "Thing", "name": name}))
                    .collect::<Vec<_>>()
            });
            let reason = ["Waiting", "Failed"][choices.among(0..2)];
            let thing = json!({
                "apiVersion": "a.io/v1", "kind": "Thing", "metadata": {"name": format!("t{number}"), "ownerReferences": owners},
                "spec": {"thingRefs": references}, "status": {"conditions": [{"type": "Ready", "status": "False", "reason": reason}]},
            });
            add(&mut snapshot, &thing, false);
        }
        let findings = diagnose(&mut snapshot, None, None).findings;
        assert!(findings.iter().all(|finding| finding.verdict == Verdict::Blocked));
        assert_eq!(findings.iter().flat_map(Finding::objects).collect::<BTreeSet<_>>().len(), size);
        held += size - findings.len();
    });
    assert!(held > 300, "{held}");
}

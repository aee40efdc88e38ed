//! Kinds, fields and types against their schemas.

use std::fs;

use super::*;

#[test]
fn wrong_kinds_are_faults_and_strangers_are_not() {
    let watch = |kind| when(kind, "generationChanged()");
    let to = |kind| mapping(json!([{"use": "capi.clusterToInfraMachines", "with": {"kind": kind}}]));
    assert_findings(
        &repository("fixtures/crds"),
        &[
            (
                to("AzureMachineList.infrastructure.cluster.x-k8s.io"),
                "unknown-kind ... mean `AzureMachine.infrastructure.cluster.x-k8s.io`?",
            ),
            (
                to("VSphereMachine.cluster.x-k8s.io"),
                "unknown-kind ... mean `VSphereMachine.infrastructure.cluster.x-k8s.io`?",
            ),
            (
                watch("Cluster.clutser.x-k8s.io"),
                "unknown group `clutser.x-k8s.io` ... mean `Cluster.cluster.x-k8s.io`?",
            ),
            (watch("Cluster.x-k8s.io"), "unknown group ... mean `Cluster.cluster.x-k8s.io`?"),
            (watch("Deploymnet.apps"), "unknown-kind ... mean `Deployment.apps`?"),
            (watch("Cluster.v1beta3.cluster.x-k8s.io"), "unknown-version ... its versions are v1beta2, v1beta1"),
            (to("AWSMachine.infrastructure.cluster.x-k8s.io"), ""),
            (watch("Cluster.postgresql.cnpg.io"), ""),
        ],
    );
}

#[test]
fn a_namesake_in_a_longer_group_is_unchecked_and_no_fault() {
    let kind = "VSphereMachine.vmware.infrastructure.cluster.x-k8s.io";
    let scratch = Scratch::new();
    let spec = json!({
        "group": "vmware.infrastructure.cluster.x-k8s.io",
        "names": {"kind": "VSphereCluster"},
        "scope": "Namespaced",
        "versions": [{"name": "v1"}],
    });
    let of_its_group = scratch.file("crd.json", json!({"kind": "CustomResourceDefinition", "spec": spec}).to_string());
    let siblings = repository("fixtures/crds");
    for crds in [&["--crds", &siblings][..], &["--crds", &siblings, "--crds", &of_its_group]] {
        let report = scratch.check(&rule_file([when(kind, "generationChanged()")]), crds);
        assert_eq!(report["findings"], json!([]));
        let reason = "no schema was given; did you mean `VSphereMachine.infrastructure.cluster.x-k8s.io`?";
        assert_eq!(report["unchecked"], json!([{"kind": kind, "reason": reason}]));
    }
}

#[test]
fn strict_fails_where_it_could_not_check_unless_that_is_waived() {
    let crds = repository("fixtures/crds");
    let mut waived = when(WIDGET, "changed(object.status.redy)");
    waived["waive"] = json!([{"code": "unchecked", "reason": "its CRD is private"}]);
    let need = json!({"name": "n", "of": [{"owner": {"kind": "Node"}}], "any": "object.status.redy"});
    let wait = json!({"version": 1, "waits": [{"name": "w", "waiter": MACHINE, "needs": [need]}]});
    for (file, unchecked) in [
        (rule_file([when(WIDGET, "changed(object.status.redy)")]), Some(WIDGET)),
        (rule_file([when(WIDGET, "generationChanged()")]), Some(WIDGET)),
        (rule_file([when("Pod", "changed(object.status.redy)")]), Some("Pod")),
        (wait.to_string(), Some("Node")),
        (rule_file([when("Pod", "changed(object.metadata.labels)")]), None),
        (rule_file([when(CLUSTER, "changed(object.spec.paused)")]), None),
        (rule_file([waived]), None),
    ] {
        let scratch = Scratch::new();
        assert_eq!(scratch.check(&file, &["--crds", &crds])["findings"], json!([]), "{file}");
        let (status, said) = scratch.run(&["check", "rules.yaml", "--crds", &crds, "--strict"]);
        assert_eq!(status, i32::from(unchecked.is_some()), "{file}\n{said}");
        assert!(unchecked.is_none_or(|kind| said.contains(&format!("`{kind}` is unchecked"))), "{said}");
        assert_eq!(said.contains("`kubewake test`"), file.contains("waits"), "{said}");
    }
}

#[test]
fn a_kind_without_a_schema_is_unchecked_but_for_its_metadata() {
    let report = Scratch::new().check(&rule_file([when(WIDGET, "changed(object.spec.anything)")]), &[]);
    assert_eq!(report["unchecked"], json!([{"kind": WIDGET, "reason": "no schema was given"}]));
    assert_eq!(report["findings"], json!([]));
    assert_findings(
        &repository("fixtures/crds"),
        &[
            (when(WIDGET, "changed(object.metadata.lables)"), "unknown-field ... mean `labels`?"),
            (when("Pod", "object.metadata.ownerReferences.exists(o, o.controler)"), "mean `controller`?"),
            (when("Pod", "object.metadata.ownerReferences.exists(i, o, i > 0 && o.controler)"), "mean `controller`?"),
            (
                when("Pod", "object.metadata.ownerReferences.sortBy(o, o.name).last().value().nmae == ''"),
                "mean `name`?",
            ),
            (when("Pod", "changedExcept(object.metadata.ownerReferences.map(o, o.uuid))"), "mean `uid`?"),
            (when("Pod", "object.metadata.name.join() == ''"), "wrong-type ... expected a list"),
            (
                when("Pod", "object.metadata.labels.all(k, v, quantity(v).isInteger() || v.findAll(k, 1).size() > 0)"),
                "",
            ),
            (
                when(
                    "Pod",
                    "timestamp(object.metadata.creationTimestamp).getHours('UTC') < object.metadata.generation",
                ),
                "",
            ),
            (when(WIDGET, r#"label("on") == true"#), r#"wrong-type ... mean `"true"`?"#),
        ],
    );
}

#[test]
fn fields_and_types_are_checked_in_every_kind_of_expression() {
    let on = |text| when(CLUSTER, text);
    assert_findings(
        &repository("fixtures/crds"),
        &[
            (on("became(object.spec.pasued)"), "unknown-field ... has no field `spec.pasued`; did you mean `paused`?"),
            (on("object.metadata.finalizers.exists(f, f.startsWith('a') && f)"), "wrong-type ... expected a boolean"),
            (when(MACHINE, "changed(object.spec.name)"), "mean `clusterName`?"),
            (on("has(object.status.paused)"), "mean `spec.paused`?"),
            (on("changedExcept(object.stauts)"), "mean `status`?"),
            (on(r#"condition("Ready").stauts == "True""#), "`status.conditions[*].stauts`"),
            (on(r#"size(added(object.status.conditions, "typ")) > 0"#), "mean `type`?"),
            (on("(object.status.conditions + []).map(c, c.reasno) != []"), "mean `reason`?"),
            (on("object.status.conditions.type == 'Ready'"), "`status.conditions` is a list"),
            (
                on(r#"oldObject.spec.paused == "true""#),
                "wrong-type: unlike types: `spec.paused` is a boolean ... mean `true`?",
            ),
            (on("object.status.phase > 3"), "unlike types"),
            (on("object.status.phase in [1, 2]"), "unlike types"),
            (on("!object.status.phase"), "expected a boolean, and `status.phase` is a string"),
            (on("object.spec.paused.startsWith('t')"), "expected a string"),
            (
                json!({"watch": CLUSTER, "when": "became(object.spec.paused) || true", "waitsFor": "object.spec.pause", "map": [{"owner": {"kind": CLUSTER}}]}),
                "`spec.pause`",
            ),
            (
                when(MACHINE, "capi.clusterUnpaused()"),
                "has no field `spec.paused`; that is inside `capi.clusterUnpaused()`",
            ),
            (on("object.spec.paused != null && object.status.observedGeneration < object.metadata.generation"), ""),
        ],
    );
}

#[test]
fn a_branch_is_checked_against_the_version_that_guards_it() {
    const OLD: &str = r#"object.apiVersion == "cluster.x-k8s.io/v1beta1""#;
    const NEW_FIELD: &str = "object.status.initialization.infrastructureProvisioned";
    let on = |text: &str| when(CLUSTER, text);
    assert_findings(
        &repository("fixtures/crds"),
        &[
            (
                on("object.status.infrastructureReady"),
                "field-of-other-version: `Cluster.v1beta2.cluster.x-k8s.io` ... only in v1beta1",
            ),
            (when("Cluster.v1beta1.cluster.x-k8s.io", "object.status.infrastructureReady"), ""),
            (when("Cluster.v1beta1.cluster.x-k8s.io", NEW_FIELD), "only in v1beta2"),
            (on(&format!("{OLD} ? object.status.infrastructureReady : {NEW_FIELD}")), ""),
            (on(&format!("object.status.infrastructureReady && {OLD}")), ""),
            (on(r#"!object.apiVersion.endsWith("beta1") || object.status.infrastructureReady"#), ""),
            (
                on(&format!("{OLD} ? object.status.infrastructureRaedy : {NEW_FIELD}")),
                "`Cluster.v1beta1.cluster.x-k8s.io` has no field",
            ),
            (on(&format!("{OLD} ? {NEW_FIELD} : false")), "only in v1beta2"),
            (mapping(json!([{"where": OLD}, {"where": "object.status.infrastructureReady"}])), ""),
        ],
    );
}

#[test]
fn each_hop_is_checked_against_its_own_kind() {
    let machines = json!({"lookup": {"kind": MACHINE, "fields": {"spec.clusterName": "object.metadata.name"}}});
    let after = |step: Value| mapping(json!([machines, step]));
    let lookup = |fields| mapping(json!([{"lookup": {"kind": MACHINE, "fields": fields}}]));
    let either = |test| mapping(json!([{"union": [[], [machines]]}, {"where": test}]));
    assert_findings(
        &repository("fixtures/crds"),
        &[
            (after(json!({"where": "source.spec.paused && object.spec.clusterName != ''"})), ""),
            (
                after(json!({"where": "object.spec.paused"})),
                "`Machine.v1beta2.cluster.x-k8s.io` has no field `spec.paused`",
            ),
            (
                after(json!({"where": "source.spec.clusterName == 'a'"})),
                "`Cluster.v1beta2.cluster.x-k8s.io` has no field",
            ),
            (after(json!({"ref": {"kind": WIDGET, "from": "object.spec.infraRef"}})), "`spec.infraRef`"),
            (after(json!({"ref": {"kind": WIDGET, "from": "object.spec"}})), "`spec` is a map without a `name`"),
            (
                after(json!({"use": "capi.machinePoolToInfraMachinePool", "with": {"kind": WIDGET}})),
                "`spec.template`; that is inside `capi.machinePoolToInfraMachinePool`",
            ),
            (lookup(json!({"spec.clustername": "object.metadata.name"})), "mean `clusterName`?"),
            (lookup(json!({"spec.clusterName": "object.spec.paused"})), "unlike types"),
            (
                mapping(json!([{"referencedBy": {"kind": MACHINE, "from": "object.spec.cluster"}}])),
                "`Machine.v1beta2.cluster.x-k8s.io` has no",
            ),
            (mapping(json!([{"selectedBy": {"kind": MACHINE, "selector": "spec.selector"}}])), "`spec.selector`"),
            (either("object.spec.paused"), ""),
        ],
    );
}

fn widget_crd(scope: &str) -> Value {
    let spec = json!({"type": "object", "properties": {
        "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {"n": {"type": "integer"}}},
        "byName": {"type": "object", "additionalProperties": {"type": "object", "properties": {"on": {"type": "boolean"}}}},
        "port": {"x-kubernetes-int-or-string": true},
        "size": {"type": "string", "enum": ["Small", "Large"]},
    }});
    let version = json!({"name": "v1", "served": true, "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}});
    json!({
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "widgets.example.com"},
        "spec": {"group": "example.com", "scope": scope, "names": {"kind": "Widget"}, "versions": [version, {"name": "v2", "served": false}]},
    })
}

#[test]
fn crds_come_in_lists_and_among_other_files_and_may_be_schemaless_in_part() {
    let scratch = Scratch::new();
    scratch.file(
        "crds/all.json",
        json!({"kind": "List", "items": [{"kind": "Pod"}, widget_crd("Namespaced")]}).to_string(),
    );
    scratch.file("crds/patch.yaml", "kind: CustomResourceDefinition\nspec: {conversion: {}}\n---\n- a list\n");
    scratch.file("crds/template.yaml", "{{ not: [ yaml");
    let on = |text| when(WIDGET, text);
    assert_findings(
        &scratch.path("crds"),
        &[
            (on("object.spec.free.a.b[0] == 1 && object.spec.byName.any.on"), ""),
            (on("object.spec.port == 80 || object.spec.port == 'http'"), ""),
            (on("object.spec.free.n == 'one'"), "unlike types"),
            (on("object.spec.byName.any.off"), "the fields there are on"),
            (on("object.spec.size == 'small'"), "unknown-value ... mean `Small`?"),
            (when("Widget.v2.example.com", "generationChanged()"), "unknown-version"),
        ],
    );
}

#[test]
fn unusable_crds_are_refused_with_their_place() {
    let scratch = Scratch::new();
    scratch.file("rules.yaml", MOVE);
    scratch.file("bad.yaml", format!("kind: Pod\n---\n{}", widget_crd("Galaxy")));
    for (crds, wanted) in
        [("bad.yaml", "bad.yaml:3:1"), ("rules.yaml", "no CustomResourceDefinition in"), ("gone", "cannot read gone")]
    {
        let (status, output) = scratch.run(&["check", "rules.yaml", "--crds", crds]);
        assert!(status == 2 && output.contains(wanted), "{output}");
    }
}

#[test]
fn crds_tell_the_offline_commands_which_kinds_have_no_namespace() {
    let scratch = Scratch::new();
    scratch.file("crd.json", widget_crd("Cluster").to_string());
    scratch.file("rules.yaml", rule_file([json!({"watch": "Pod", "map": [{"ref": {"kind": WIDGET, "from": "'w'"}}]})]));
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "a", "name": "p"}});
    scratch.file("events.json", json!({"type": "ADDED", "object": pod}).to_string());
    let test = json!({"name": "t", "steps": [{"create": pod, "expect": ["Widget/w"]}]});
    scratch.file("a.test.yaml", json!({"version": 1, "rules": "rules.yaml", "tests": [test]}).to_string());
    for command in ["replay", "explain"] {
        assert!(scratch.run(&[command, "rules.yaml", "events.json"]).1.contains("Widget/a/w"));
        assert!(scratch.run(&[command, "rules.yaml", "events.json", "--crds", "crd.json"]).1.contains("Widget/w"));
    }
    assert_eq!((scratch.run(&["test"]).0, scratch.run(&["test", "--crds", "crd.json"]).0), (1, 0));
}

/// Every offered entry of the library on each kind that it is meant for, with `version` in Cluster API's kinds.
fn library_rules(version: &str) -> String {
    let capi = |kind: &str| format!("{kind}{version}.cluster.x-k8s.io");
    let azure = |kind: &str| format!("{kind}.infrastructure.cluster.x-k8s.io");
    let mut rules = Vec::new();
    for file in ["capi", "capz", "controller-runtime", "metal3"] {
        let text = fs::read_to_string(repository(&format!("predicates/{file}.yaml"))).unwrap();
        let library: Value = serde_saphyr::from_str(&text).unwrap();
        let entries = |section| {
            library[section].as_object().into_iter().flatten().map(move |(signature, _)| (section, signature))
        };
        for (section, signature) in
            entries("predicates").chain(entries("mappers")).filter(|(_, name)| !name.contains("._"))
        {
            let (name, params) = signature.trim_end_matches(')').split_once('(').unwrap_or((signature, ""));
            let starts = |prefix: &str| name.starts_with(prefix);
            let kinds = match name {
                "capi.infrastructureReady" => vec![capi("Cluster"), capi("Machine"), capi("MachinePool")],
                "capi.bootstrapReady" | "capi.bootstrapDataAvailable" => vec![capi("Machine"), capi("MachinePool")],
                _ if starts("capi.machineDeployment") => vec![capi("MachineDeployment")],
                _ if starts("capi.machineSet") => vec![capi("MachineSet")],
                _ if starts("capi.machinePool") => vec![capi("MachinePool")],
                _ if starts("capi.machine") => vec![capi("Machine")],
                _ if starts("capi.infraCluster") => vec![azure("AzureCluster")],
                _ if starts("capz.extension") || starts("capz.controlPlane") => vec![azure("AzureManagedControlPlane")],
                _ if starts("capz.") => vec![azure("AzureMachine")],
                _ if starts("metal3.") => vec!["BareMetalHost.metal3.io".to_owned()],
                _ => vec![capi("Cluster")],
            };
            let args: Vec<_> = params.split_terminator(',').map(|_| "'a'").collect();
            let with = if params.is_empty() { json!({}) } else { json!({"kind": azure("AzureMachine")}) };
            rules.extend(kinds.iter().map(|kind| match section {
                "predicates" => json!({"watch": kind, "when": format!("[{name}({})] != []", args.join(", ")), "map": [{"owner": {"kind": CLUSTER}}]}),
                _ => json!({"watch": kind, "when": "generationChanged()", "map": [{"use": name, "with": with}]}),
            }));
        }
    }
    assert!(rules.len() > 50, "only {} rules", rules.len());
    rule_file(rules)
}

/// `may_lack` are the kinds that `crds` need not have.
fn assert_library_and_examples_are_clean(crds: &[String], versions: &[&str], may_lack: &[&str]) {
    let scratch = Scratch::new();
    let args: Vec<_> = crds.iter().flat_map(|path| ["--crds", path]).collect();
    let examples = fs::read_dir(repository("examples")).unwrap().map(|entry| entry.unwrap().path());
    let examples = examples.filter(|path| path.to_string_lossy().ends_with(".rules.yaml"));
    let examples = examples.map(|path| fs::read_to_string(path).unwrap()).collect::<Vec<_>>().join("---\n");
    for version in versions {
        for rules in [
            library_rules(version),
            examples.replace(&format!(" {CLUSTER}"), &format!(" Cluster{version}.cluster.x-k8s.io")),
        ] {
            let report = scratch.check(&rules, &args);
            assert_eq!(report["findings"], json!([]), "version {version:?}");
            for unchecked in report["unchecked"].as_array().unwrap() {
                let kind = unchecked["kind"].as_str().unwrap().split('.').next().unwrap();
                assert!(["Secret", "Deployment"].contains(&kind) || may_lack.contains(&kind), "{unchecked}");
            }
        }
    }
}

#[test]
fn the_library_and_the_examples_are_clean() {
    assert_library_and_examples_are_clean(&[repository("fixtures/crds")], &["", ".v1beta1", ".v1beta2"], &[]);

    // Also on the published CRDs, where those are at hand.
    let Some(folders) = std::env::var_os("KUBEWAKE_TEST_CRDS").filter(|folders| !folders.is_empty()) else { return };
    let folders: Vec<_> =
        std::env::split_paths(&folders).map(|path| std::path::absolute(path).unwrap().display().to_string()).collect();
    let version = format!(".{}", std::env::var("KUBEWAKE_TEST_API_VERSION").unwrap_or_else(|_| "v1beta2".to_owned()));
    assert_library_and_examples_are_clean(&folders, &["", &version], &["ClusterClass", "Extension", "Metal3Machine"]);
}

#[test]
fn a_bare_name_cannot_lead_from_a_kind_without_a_namespace_to_one_with() {
    let from = |kind, link: Value| json!({"watch": kind, "when": "changed(object.spec)", "map": [{"ref": link}]});
    let claim = |from| json!({"kind": "PersistentVolumeClaim", "from": from});
    assert_findings(
        &repository("fixtures/crds"),
        &[
            (from("PersistentVolume", claim("object.spec.claimRef.name")), "no-namespace ... `object.spec.claimRef`"),
            (from("PersistentVolume", claim("object.spec.claimRef")), ""),
            (from("Pod", claim("object.spec.claimRef.name")), ""),
            (from("PersistentVolume", json!({"kind": "Node", "from": "object.spec.node.name"})), ""),
            (from("Node", json!({"kind": "Pod", "from": "object.metadata.name", "namespace": "'a'"})), ""),
        ],
    );
}

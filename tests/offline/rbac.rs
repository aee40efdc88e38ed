//! `kubewake rbac` without a cluster, and the files in `deploy/` that repeat something.

use std::fs;

use serde_json::{Value, json};

use crate::program::{Ran, Scratch, command, repository};

const MOVE: &str = include_str!("../../examples/move.rules.yaml");
const EVENTS: &str = "*: create,patch events";

fn rbac(rules: &str, flags: &str) -> Ran {
    let scratch = Scratch::new();
    Ran::of(command(&["rbac", &scratch.file("rules.yaml", rules)]).args(flags.split_whitespace()))
}

fn manifests(output: &Ran) -> Vec<Value> {
    serde_saphyr::from_multiple(&output.says(0, &[]).out).unwrap()
}

/// Each rule as `namespace: verbs resources names`, with `*` for the ClusterRole. The policy's marker is left out.
fn granted(output: &Ran) -> Vec<String> {
    let words = |list: &Value| serde_json::from_value::<Vec<String>>(list.clone()).unwrap_or_default().join(",");
    let mut lines = Vec::new();
    for role in manifests(output).into_iter().filter(|manifest| manifest.get("spec").is_none()) {
        let namespace = role["metadata"]["namespace"].as_str();
        assert_eq!(role["kind"], if namespace.is_some() { "Role" } else { "ClusterRole" });
        lines.extend(role["rules"].as_array().unwrap().iter().filter(|rule| rule["verbs"] != json!(["obey"])).map(
            |rule| {
                let [verbs, resources, names] = ["verbs", "resources", "resourceNames"].map(|key| words(&rule[key]));
                format!("{}: {verbs} {resources} {names}", namespace.unwrap_or("*")).trim_end().to_owned()
            },
        ));
    }
    lines
}

fn file(rules: &[&str]) -> String {
    let entries: Vec<_> =
        rules.iter().enumerate().map(|(number, rule)| format!("{{name: r{number}, {rule}}}")).collect();
    format!("{{version: 1, rules: [{}]}}", entries.join(", "))
}

fn read(path: &str) -> String {
    fs::read_to_string(repository(path)).unwrap()
}

#[test]
fn only_a_sink_that_writes_adds_patch() {
    let reads = "*: list,watch clusters,machines";
    for flags in ["", "--sink stream --sink webhook", "--sink annotate --dry-run", "--sink annotate --report-only"] {
        assert_eq!(granted(&rbac(MOVE, flags)), [reads, "*: list vspheremachines"], "{flags}");
    }
    assert_eq!(granted(&rbac(MOVE, "--sink stdout,annotate")), [EVENTS, reads, "*: list,patch vspheremachines"]);
    assert_eq!(granted(&rbac(MOVE, "--sink annotate --no-events")), [reads, "*: list,patch vspheremachines"]);
}

#[test]
fn a_right_to_annotate_comes_with_a_policy_for_the_keys_that_are_written() {
    let keys = |flags: &str| {
        let policy =
            manifests(&rbac(MOVE, flags)).into_iter().find(|found| found["kind"] == "ValidatingAdmissionPolicy");
        policy.map(|policy| policy["spec"]["variables"][0]["expression"].as_str().unwrap().to_owned())
    };
    assert_eq!(keys("--sink annotate").unwrap(), r#"["kubewake/requested-at"]"#);
    assert_eq!(
        keys("--sink annotate --pack flux").unwrap(),
        r#"["kubewake/requested-at","reconcile.fluxcd.io/requestedAt"]"#
    );
    assert_eq!(keys("--sink annotate --pack flux --annotation a/b").unwrap(), r#"["a/b"]"#);
    for flags in
        ["--leader-elect --lease-namespace a", "--sink annotate --dry-run", "--sink annotate --no-admission-policy"]
    {
        assert_eq!(keys(flags), None, "{flags}");
        assert!(!rbac(MOVE, flags).out.contains("obey"), "{flags}");
    }
}

#[test]
fn a_kind_that_is_only_passed_through_needs_nothing() {
    let rules =
        file(&["watch: Pod, map: [{owner: {kind: Job.batch}}, {ref: {kind: Service, from: object.metadata.name}}]"]);
    assert_eq!(granted(&rbac(&rules, "")), ["*: list services", "*: list,watch pods"]);
}

#[test]
fn namespaces_get_roles_and_kinds_without_one_a_cluster_role() {
    let rules = file(&["watch: Pod, map: [{ref: {kind: Node, from: object.spec.nodeName}}]"]);
    let output = rbac(&rules, "-n b -n a --sink annotate");
    assert_eq!(
        granted(&output),
        ["*: list,patch nodes", "a: list,watch pods", "b: list,watch pods", "default: create,patch events"]
    );
    assert_eq!(output.err, "");
}

#[test]
fn one_name_is_granted_alone_unless_a_wider_right_covers_it() {
    let one = "watch: {kind: Secret, namespace: a, name: one}";
    assert_eq!(
        granted(&rbac(&file(&[one]), "--sink annotate")),
        ["a: create,patch events", "a: list,patch,watch secrets one"]
    );
    assert_eq!(granted(&rbac(&file(&[one, "watch: Secret"]), "")), ["*: list,watch secrets"]);
    assert_eq!(granted(&rbac(&file(&[one, "watch: Secret"]), "-n a")), ["a: list,watch secrets"]);
    assert_eq!(granted(&rbac(&file(&[one, "watch: {kind: Secret, name: one}"]), "")), ["*: list,watch secrets one"]);
    assert_eq!(
        granted(&rbac(&file(&[one, "watch: Secret"]), "-n b")),
        ["a: list,watch secrets one", "b: list,watch secrets"]
    );
}

#[test]
fn the_lease_is_granted_by_name_in_its_namespace() {
    let rules = file(&["watch: Pod"]);
    let output = rbac(&rules, "--leader-elect --lease-name l --lease-namespace x");
    assert_eq!(granted(&output), ["*: list,watch pods", "x: create leases", "x: get,patch leases l"]);
    rbac(&rules, "--leader-elect").says(2, &["--lease-namespace"]);
}

#[test]
fn each_role_is_bound_to_the_service_account() {
    let manifests = manifests(&rbac(&file(&["watch: Pod"]), "--leader-elect --name wake --service-account x/me"));
    assert_eq!(manifests.len(), 4);
    for (pair, kind) in manifests.chunks(2).zip(["ClusterRole", "Role"]) {
        assert_eq!(pair[1]["kind"], format!("{kind}Binding"));
        assert_eq!(pair[1]["metadata"], pair[0]["metadata"]);
        assert_eq!(pair[1]["roleRef"], json!({"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": "wake"}));
        assert_eq!(pair[1]["subjects"], json!([{"kind": "ServiceAccount", "namespace": "x", "name": "me"}]));
    }
    assert_eq!(manifests[2]["metadata"], json!({"name": "wake", "namespace": "x"}));
}

#[test]
fn a_crd_gives_the_plural_and_scope_and_a_guess_is_warned_of() {
    let rules = file(&["watch: Mouse.example.com"]);
    let guessed = rbac(&rules, "-n a");
    assert_eq!(granted(&guessed), ["a: list,watch mouses"]);
    assert!(guessed.err.contains("guessed that `Mouse.example.com`"), "{}", guessed.err);

    let crd = tempfile::Builder::new().suffix(".yaml").tempfile().unwrap();
    let names = json!({"kind": "Mouse", "plural": "mice"});
    let spec = json!({"group": "example.com", "names": names, "scope": "Cluster", "versions": [{"name": "v1"}]});
    fs::write(&crd, json!({"kind": "CustomResourceDefinition", "spec": spec}).to_string()).unwrap();
    let known = rbac(&rules, &format!("-n a --crds {}", crd.path().display()));
    assert_eq!(granted(&known), ["*: list,watch mice"]);
    assert_eq!(known.err, "");
}

#[test]
fn a_pattern_gets_its_group_and_a_wider_one_a_warning() {
    let owner = |kind: &str| {
        let need = format!("{{name: n, of: [{{owner: {{kind: '{kind}'}}}}], any: true}}");
        rbac(&format!("{{version: 1, waits: [{{name: w, waiter: Deployment.apps, needs: [{need}]}}]}}"), "")
    };
    let narrow = owner("*Set.apps");
    assert_eq!((granted(&narrow), narrow.err), (vec!["*: list,watch *".to_owned()], String::new()));
    assert_eq!(manifests(&owner("*Set.apps"))[0]["rules"][0]["apiGroups"], json!(["apps"]));
    assert_eq!(manifests(owner("*.*").says(0, &["Secrets included"]))[0]["rules"][0]["apiGroups"], json!(["*"]));
}

#[test]
fn a_pack_gets_secrets_only_when_asked_and_a_rule_file_always() {
    let secrets = |output: Ran| granted(&output).iter().any(|rule| rule.contains("secrets"));
    for pack in ["capi", "flux", "k8s"] {
        let of_pack = |flags: &[&str]| Ran::of(command(&["rbac", "--pack", pack, "--sink=annotate"]).args(flags));
        assert_eq!(of_pack(&[]).err, "");
        assert!(!secrets(of_pack(&[])) && secrets(of_pack(&["--read-secrets"])), "{pack}");
    }
    assert!(secrets(rbac(&file(&["watch: Secret"]), "--pack capi")));
    let enters = "version: 1
clusters: {other: {of: ConfigMap, kubeconfig: {secret: object.metadata.name, key: value}}}
waits: [{name: w, waiter: ConfigMap, needs: [{name: n, of: [{enter: other}, {lookup: {kind: Node}}], any: true}]}]";
    assert_eq!(granted(&rbac(enters, "-n a")), ["a: list,watch configmaps,secrets"]);
    rbac(enters, "").says(0, &["# In each cluster `other`, the kubeconfig's user must list and watch Node."]);
    assert_eq!(granted(&rbac(enters, "-n a --inside other")), ["*: list,watch nodes"]);
    rbac(enters, "--inside ohter").says(2, &["did you mean `other`?"]);
}

#[test]
fn a_wait_that_can_send_nothing_gets_no_patch() {
    let waits = "version: 1
waits:
  - {name: says, waiter: Pod, needs: [{name: n, any: true, says: deleting()}]}
  - {name: silent, waiter: Service, needs: [{name: n, any: true}]}";
    let flags = "--sink annotate --no-events";
    assert_eq!(granted(&rbac(waits, flags)), ["*: list,patch,watch pods,services"]);
    let only_missed = granted(&rbac(waits, &format!("{flags} --only-missed")));
    assert_eq!(only_missed, ["*: list,patch,watch pods", "*: list,watch services"]);
}

#[test]
fn it_takes_the_whole_command_line_of_a_run() {
    let flags = "--sink annotate --rate 5 --resync 1h -l a=b --keep-trying --watch-timeout 5s --log-format json";
    assert_eq!(granted(&rbac(MOVE, flags)), granted(&rbac(MOVE, "--sink annotate")));
}

#[test]
fn bad_input_prints_no_role() {
    for (rules, flags, complaint) in [
        (MOVE, "--service-account me", "NAMESPACE/NAME"),
        (MOVE, "--name A/b", "lower-case"),
        (MOVE, "-n a.b-", "lower-case"),
        (MOVE, "--sink anotate", "annotate"),
        (MOVE, "--crds nowhere", "nowhere"),
        (&file(&["watch: Secrte"]), "", "rules.yaml:1"),
    ] {
        assert_eq!(rbac(rules, flags).says(2, &[complaint]).out, "");
    }
}

#[test]
fn the_patchs_roles_are_those_that_its_first_line_prints() {
    let kept = read("deploy/kustomize/rbac.yaml");
    let (command, roles) = kept.split_once('\n').unwrap();
    let flags = command.strip_prefix("# kubewake rbac move.rules.yaml").unwrap();
    assert_eq!(rbac(&read("deploy/kustomize/move.rules.yaml"), flags).out, roles);
}

#[test]
fn the_image_has_no_root_and_the_chart_follows_the_crate() {
    let dockerfile = read("deploy/Dockerfile");
    let user = dockerfile.lines().rev().find_map(|line| line.strip_prefix("USER ")?.split(':').next());
    assert!(user.unwrap().parse::<u32>().unwrap() > 0);
    assert!(read("deploy/helm/kubewake/Chart.yaml").contains(concat!("appVersion: ", env!("CARGO_PKG_VERSION"), "\n")));
}

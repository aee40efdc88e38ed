//! Rule tests that pass and show little.

use crate::program::{Scratch, run};

const RULES: &str = "
  - {name: scale, watch: Deployment.v1.apps, when: changed(object.spec.replicas)}
  - {name: fails, watch: ConfigMap, when: object.data.n > 3}
  - {name: data, watch: Secret, when: changed(object.data)}
  - {name: edit, watch: HorizontalPodAutoscaler.autoscaling, when: generationChanged()}";

#[test]
fn each_gets_a_warning_and_fails_under_strict() {
    let object = |api_version: &str, kind: &str, rest: &str| {
        format!("{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: x, resourceVersion: '5'}}, {rest}}}")
    };
    let given = |object: String, step: &str| format!("given: [{object}], steps: [{{{step}}}]");
    let deployment = |api_version| object(api_version, "Deployment", "");
    let scale = "patch: Deployment/x, with: {spec: {replicas: 2}}";
    let relist =
        format!("relist: Deployment, items: [{}], expect: []", object("apps/v1", "Deployment", "status: {a: 1}"));
    for (test, warning) in [
        (given(deployment("apps/v1"), &format!("{scale}, expect: [Deployment/x]")), ""),
        (given(deployment("apps/v1"), scale), "the test asserts nothing"),
        (given(deployment("v1"), &format!("{scale}, expect: []")), "did you mean `Deployment.apps`?"),
        (given(deployment("a.example/v1"), &format!("{scale}, expect: []")), "no step touches a kind"),
        (
            given(deployment("apps/v1beta1"), &format!("{scale}, fires: [scale]")),
            "the rules watch `Deployment.v1.apps`",
        ),
        (
            given(deployment("apps/v1"), "patch: Deployment/x, with: {spec.replicas: 2}, expect: []"),
            "one field whose name",
        ),
        (given(deployment("apps/v1"), "patch: Deployment/x, with: {}, expect: []"), "changes nothing"),
        (
            given(
                deployment("apps/v1"),
                "patch: Deployment/x, with: {status: {conditions: [{status: True}]}}, expect: []",
            ),
            "never a boolean",
        ),
        (given(deployment("apps/v1"), &relist), "keeps its `resourceVersion`"),
        (
            given(object("v1", "ConfigMap", ""), "patch: ConfigMap/x, with: {data: {n: '5'}}, fires: [fails]"),
            "an expression failed",
        ),
        (given(object("v1", "Secret", ""), "patch: Secret/x, with: {stringData: {a: b}}, expect: []"), "`stringData`"),
        (
            given(
                object("autoscaling/v2", "HorizontalPodAutoscaler", ""),
                "patch: HorizontalPodAutoscaler/x, with: {spec: {a: 1}}, fires: [edit]",
            ),
            "no `metadata.generation`",
        ),
    ] {
        let scratch = Scratch::new();
        let file = scratch.file("a.test.yaml", format!("version: 1\nrules:{RULES}\ntests: [{{name: t, {test}}}]"));
        let ran = run(&["test", &file]);
        assert_eq!(
            ran.says(0, &[warning]).out.matches("        warning:").count(),
            usize::from(!warning.is_empty()),
            "{ran:#?}"
        );
        run(&["test", &file, "--strict"]).says(i32::from(!warning.is_empty()), &[warning]);
    }
}

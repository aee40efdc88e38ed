use serde_json::json;

use super::{
    step::{Direction, LinkStep},
    *,
};

/// Each as `how kind namespace/name`.
fn short(links: impl IntoIterator<Item = Link>) -> Vec<String> {
    let one = |Link { how, kind, namespace, name, .. }| {
        let how = match how {
            How::Message(claim) => format!("{claim:?}"),
            How::Selector(_) => "Selector".to_owned(),
            How::Owner { .. } => "Owner".to_owned(),
            other => format!("{other:?}"),
        };
        let kind = match kind {
            KindHint::Given { kind, group } => format!("{kind}.{}", group.unwrap_or("*".into())),
            KindHint::Implied(word) => format!("*{word}"),
            KindHint::InGroup(group) => format!("*.{group}"),
            KindHint::Any => "*".to_owned(),
        };
        format!("{how} {kind} {namespace}/{name}")
    };
    links.into_iter().map(one).collect()
}

fn example() -> Value {
    Value::from(&json!({
        "metadata": {
            "labels": {"a.io/name": "layer", "a.io/namespace": "flux", "b.io/owning-gateway-name": "edge", "name": "x"},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "Deployment", "name": "d"}],
        },
        "spec": {
            "containers": [{"name": "app", "image": "i"}],
            "dependsOn": [{"name": "base"}],
            "extraRef": {"name": "spare", "optional": true},
            "issuerRef": {"group": "c.io", "kind": "Issuer", "name": "ca"},
            "selector": {"matchLabels": {"tierName": "web"}},
            "tls": [{"secretName": "other/cert"}],
            "values": {"secretName": "of-a-chart"},
        },
        "status": {"inventory": {"entries": [{"id": "shop_api_apps_Deployment"}]}},
    }))
}

#[test]
fn fields_labels_and_owners_are_links() {
    let object = example();
    let wanted = [
        "Field * /base",
        "Field Issuer.c.io /ca",
        "Selector * /",
        "Field *secret other/cert",
        "Inventory Deployment.apps shop/api",
    ];
    assert_eq!(short(in_fields(&object)), wanted);
    assert_eq!(
        short(in_labels(object.at(["metadata", "labels"]))),
        ["Label *.a.io flux/layer", "Label *gateway /edge"]
    );
    assert_eq!(short(owners(&object)), ["Owner Deployment.apps /d"]);
}

#[test]
fn a_link_in_an_object_is_a_step_that_loads() {
    let object = example();
    let kind = &GroupKind::new("a.io", "Other");
    let links =
        in_fields(&object).into_iter().chain(owners(&object)).chain(in_labels(object.at(["metadata", "labels"])));
    let mut steps = Vec::new();
    for link in links.filter(|link| link.how != How::Inventory) {
        for direction in [Direction::Forward, Direction::Backward] {
            let step = LinkStep { kind, direction, path: link.path.clone() }.to_string();
            let file = format!("{{version: 1, rules: [{{name: r, watch: Thing.a.io, map: [{{{step}}}]}}]}}");
            crate::language::rules::load::load_text("rules", &file).unwrap();
            steps.push(step.split_once(':').unwrap().0.to_owned());
        }
    }
    steps.sort();
    steps.dedup();
    assert_eq!(steps, ["children", "lookup", "owner", "ref", "referencedBy", "selectedBy", "selects"]);
}

#[test]
fn a_message_names_objects_and_says_what_of_them() {
    for (message, wanted) in [
        (r#"error looking up service account a/api: serviceaccount "api" not found"#, "NotFound serviceaccount.* /api"),
        ("is forbidden: exceeded quota: compute, requested: pods=1", "Obstructs ResourceQuota. /compute"),
        (r#"failed calling webhook "v.example.com": EOF"#, "WebhookFails * /v.example.com"),
        ("couldn't find key dsn in Secret shop/db", "Obstructs Secret. shop/db"),
        ("timeout waiting for: [Deployment/shop/db status: 'InProgress']", "Named Deployment.* shop/db"),
        (r#"the scale: deployments/scale.apps "api" not found"#, "NotFound deployments.apps /api"),
        ("remaining: configmaps. has 1 resource instances", "Remain configmaps.* /"),
        ("service account not found", "Possible service.* /account"),
    ] {
        let found = short(messages::links(message));
        assert!(found.contains(&wanted.to_owned()), "{message}: {found:?}");
    }
}

//! A small controller whose watches can be taken away one by one.
//!
//! A widget has a ConfigMap as its child. Its status tells of the Secret and the class that it refers to.

use std::{collections::HashMap, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};

use crate::harness::{Env, request};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    NoWatchOfChild,
    NoWatchOfSecret,
    /// Its predicate passes a change of the class's `size`, and forgets `enabled`.
    OneFieldOfClass,
    /// It reconciles a widget this long after the last time.
    Timer(Duration),
    /// Each event waits this long in its queue.
    Lags(Duration),
    /// Every reconcile counts itself and writes the time.
    Counts,
    /// It ignores a widget's annotations.
    FiltersOnGeneration,
}

/// Each test has an API group of its own, so that their controllers can share a server.
#[derive(Clone)]
pub struct Widgets {
    client: Client,
    group: String,
    flaws: Vec<Flaw>,
}

impl Widgets {
    pub async fn install(env: &Env, flaws: &[Flaw]) -> Self {
        let group = format!("{}.example.com", env.namespace);
        let fields = json!({"size": {"type": "integer"}, "enabled": {"type": "boolean"}, "secretName": {"type": "string"}, "className": {"type": "string"}});
        let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}, "status": status}});
        let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}}});
        for (kind, plural) in [("Widget", "widgets"), ("WidgetClass", "widgetclasses")] {
            let spec = json!({"group": group, "names": {"kind": kind, "plural": plural}, "scope": "Namespaced", "versions": [version]});
            let metadata = json!({"name": format!("{plural}.{group}")});
            let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec});
            env.server.install_custom_crd(&crd).await;
        }
        Self { client: env.client.clone(), group, flaws: flaws.to_vec() }
    }

    pub fn objects(&self) -> [Value; 3] {
        let api_version = format!("{}/v1", self.group);
        [
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": {"password": "hunter2"}}),
            json!({"apiVersion": api_version, "kind": "WidgetClass", "metadata": {"name": "small"}, "spec": {"size": 1}}),
            json!({"apiVersion": api_version, "kind": "Widget", "metadata": {"name": "w"}, "spec": {"secretName": "login", "className": "small"}}),
        ]
    }

    pub fn without_flaws(&self) -> Self {
        Self { flaws: Vec::new(), ..self.clone() }
    }

    fn has(&self, flaw: Flaw) -> bool {
        self.flaws.contains(&flaw)
    }

    /// The namespace of each object that comes, goes, or changes in what `view` shows of it.
    fn watch(&self, [group, kind, plural]: [&str; 3], view: fn(&DynamicObject) -> Value) -> BoxStream<'static, String> {
        let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, "v1", kind), plural);
        let api = Api::<DynamicObject>::all_with(self.client.clone(), &resource);
        let mut seen = HashMap::new();
        let events = watcher(api, watcher::Config::default()).default_backoff().filter_map(move |event| {
            std::future::ready(match event {
                Ok(watcher::Event::Delete(object)) => object.namespace(),
                Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) => {
                    object.namespace().filter(|_| seen.insert(object.uid(), view(&object)) != Some(view(&object)))
                }
                _ => None,
            })
        });
        events.boxed()
    }

    pub async fn run(self) {
        let all: fn(&DynamicObject) -> Value = |object| json!(object.resource_version());
        let own: fn(&DynamicObject) -> Value = if self.has(Flaw::FiltersOnGeneration) {
            |widget| json!(widget.metadata.generation)
        } else {
            |widget| json!([widget.metadata.generation, widget.annotations()])
        };
        let of_class = if self.has(Flaw::OneFieldOfClass) {
            |class: &DynamicObject| class.data["spec"]["size"].clone()
        } else {
            all
        };
        let mut watches = vec![
            self.watch([&self.group, "Widget", "widgets"], own),
            self.watch([&self.group, "WidgetClass", "widgetclasses"], of_class),
        ];
        watches.extend((!self.has(Flaw::NoWatchOfChild)).then(|| self.watch(["", "ConfigMap", "configmaps"], all)));
        watches.extend((!self.has(Flaw::NoWatchOfSecret)).then(|| self.watch(["", "Secret", "secrets"], all)));
        let mut events = futures::stream::select_all(watches).ready_chunks(100);

        let timer = self.flaws.iter().find_map(|flaw| if let Flaw::Timer(time) = flaw { Some(*time) } else { None });
        let lag = self.flaws.iter().find_map(|flaw| if let Flaw::Lags(time) = flaw { Some(*time) } else { None });
        let mut due: HashMap<String, tokio::time::Instant> = HashMap::new();
        loop {
            let now = tokio::time::Instant::now();
            if let Ok(Some(namespaces)) = tokio::time::timeout(Duration::from_millis(100), events.next()).await {
                due.extend(namespaces.into_iter().map(|namespace| (namespace, now + lag.unwrap_or_default())));
            }
            let namespaces: Vec<_> = due.extract_if(|_, at| *at <= now).map(|(namespace, _)| namespace).collect();
            let outcomes =
                futures::future::join_all(namespaces.iter().map(|namespace| self.reconcile(namespace))).await;
            for (namespace, outcome) in namespaces.into_iter().zip(outcomes) {
                let again = outcome.map_or(Some(Duration::from_millis(500)), |is_there| timer.filter(|_| is_there));
                due.extend(again.map(|after| (namespace, tokio::time::Instant::now() + after)));
            }
        }
    }

    /// `null` if there is no such object.
    async fn get(&self, path: &str) -> kube::Result<Value> {
        match request(&self.client, "GET", path, &Value::Null).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(Value::Null),
            answer => answer,
        }
    }

    /// Says whether the namespace has a widget.
    async fn reconcile(&self, namespace: &str) -> kube::Result<bool> {
        let own = format!("/apis/{}/v1/namespaces/{namespace}", self.group);
        let core = format!("/api/v1/namespaces/{namespace}");
        let widget = self.get(&format!("{own}/widgets/w")).await?;
        if widget.is_null() {
            return Ok(false);
        }
        if self.get(&format!("{core}/configmaps/w-config")).await?.is_null() {
            let owner = json!({"apiVersion": widget["apiVersion"], "kind": "Widget", "name": "w", "uid": widget["metadata"]["uid"]});
            let child = json!({"metadata": {"name": "w-config", "ownerReferences": [owner]}});
            request(&self.client, "POST", &format!("{core}/configmaps"), &child).await?;
        }
        let secret = self.get(&format!("{core}/secrets/login")).await?;
        let class = self.get(&format!("{own}/widgetclasses/small")).await?;
        // It copies the Secret's value, which no report may then show.
        let mut status = json!({"password": secret["data"]["password"], "size": class["spec"]["size"], "enabled": class["spec"]["enabled"]});
        if self.has(Flaw::Counts) {
            status["reconciles"] = json!(widget["status"]["reconciles"].as_u64().unwrap_or_default() + 1);
            status["lastReconcile"] = json!(k8s_openapi::jiff::Timestamp::now().to_string());
        }
        request(&self.client, "PATCH", &format!("{own}/widgets/w/status"), &json!({"status": status})).await?;
        Ok(true)
    }
}

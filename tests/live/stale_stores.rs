//! A real kube-rs reconciler, woken by the embedded engine, whose store of Secrets is held back.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Secret, ServiceAccount};
use kube::{
    Api, Client, Config,
    config::Kubeconfig,
    runtime::{
        Controller, WatchStreamExt,
        controller::Action,
        reflector::{self, ObjectRef},
        watcher,
    },
};
use kubewake::{Engine, kind};
use serde_json::{Value, json};
use tokio::{sync::watch, task::JoinSet, time::timeout};

use crate::harness::{
    Env, PATIENCE,
    proxy::{Fault, Proxy},
};

const ON_SECRET: &str = "
version: 1
rules:
  - {name: secret, watch: Secret, map: [{ref: {kind: ServiceAccount, from: object.metadata.name}}]}
";

const TWO_KINDS: &str = include_str!("../../fixtures/two-kinds.rules.yaml");

/// Whether a reconcile found the ConfigMap, and the Secret.
type Found = (bool, bool);

fn object(kind: &str) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "w"}})
}

/// A controller of the ServiceAccount `w`, which needs the ConfigMap and the Secret of that name and watches neither.
struct Scene {
    engine: Engine,
    proxy: Proxy,
    found: watch::Receiver<Vec<Found>>,
    _tasks: JoinSet<usize>,
}

#[derive(Clone, Copy)]
enum Handlers {
    /// With this `max_wait`.
    Given(Duration),
    None,
}

/// The deadline is too far off to be what wakes the reconciler.
const PATIENT: Handlers = Handlers::Given(Duration::from_secs(3600));

impl Scene {
    async fn start(env: &Env, rules: &str, handlers: Handlers) -> Self {
        env.create(object("ServiceAccount")).await;
        let mut builder = Engine::builder().rules(rules).namespace(&env.namespace);
        if let Handlers::Given(max_wait) = handlers {
            builder = builder.max_wait(max_wait).repeat_after(Duration::ZERO);
        }
        let engine = builder.connect(env.client.clone()).await.unwrap();
        timeout(PATIENCE, engine.ready()).await.unwrap();
        let proxy = Proxy::start(env).await;
        let client =
            Client::try_from(Config::try_from(Kubeconfig::read_from(&proxy.kubeconfig).unwrap()).unwrap()).unwrap();

        let mut tasks = JoinSet::new();
        macro_rules! store_of {
            ($kind:ty) => {{
                let (store, writer) = reflector::store::<$kind>();
                let events = watcher(Api::namespaced(client.clone(), &env.namespace), watcher::Config::default());
                let events = events.default_backoff().reflect(writer);
                match handlers {
                    Handlers::Given(_) => tasks.spawn(events.inspect_ok(engine.store_handler(kind::<$kind>())).count()),
                    Handlers::None => tasks.spawn(events.count()),
                };
                store.wait_until_ready().await.unwrap();
                store
            }};
        }
        let config_maps = store_of!(ConfigMap);
        let secrets = store_of!(Secret);
        let (report, found) = watch::channel(Vec::new());
        let namespace = env.namespace.clone();
        let reconcile = move |_, _| {
            let config_map = config_maps.get(&ObjectRef::new("w").within(&namespace));
            let secret = secrets.get(&ObjectRef::new("w").within(&namespace));
            report.send_modify(|found| found.push((config_map.is_some(), secret.is_some())));
            std::future::ready(Ok::<_, Infallible>(Action::await_change()))
        };
        let accounts = Api::<ServiceAccount>::default_namespaced(env.client.clone());
        let controller = Controller::new(accounts, watcher::Config::default())
            .reconcile_on(engine.requests(kind::<ServiceAccount>()).unwrap())
            .run(reconcile, |_, _, _| Action::await_change(), Arc::new(()));
        tasks.spawn(controller.count());

        let mut scene = Self { engine, proxy, found, _tasks: tasks };
        scene.expect(1, (false, false)).await;
        scene.proxy.set("secrets", Fault::Held);
        scene
    }

    /// Waits until there have been this many reconciles or more, of which the last found `wanted`.
    async fn expect(&mut self, reconciles: usize, wanted: Found) {
        let came = self.found.wait_for(|found| found.len() >= reconciles && found.last() == Some(&wanted));
        let is_in_time = timeout(PATIENCE, came).await.is_ok();
        assert!(is_in_time, "no reconcile found {wanted:?}: {:?}", *self.found.borrow());
    }

    /// Lets every reconcile that is under way end first, so that only a later request can see the Secret.
    async fn release_secrets(&self) {
        tokio::time::sleep(Duration::from_millis(500)).await;
        self.proxy.set("secrets", Fault::None);
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_rule_wakes_a_reconciler_again_when_its_store_shows_the_cause() {
    let env = Env::shared().await;
    let mut scene = Scene::start(&env, ON_SECRET, PATIENT).await;
    env.create(object("Secret")).await;
    scene.expect(2, (false, false)).await;
    scene.release_secrets().await;
    scene.expect(3, (false, true)).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_wait_wakes_a_reconciler_again_when_its_store_of_the_other_kind_catches_up() {
    let env = Env::shared().await;
    let mut scene = Scene::start(&env, TWO_KINDS, PATIENT).await;
    env.create(object("Secret")).await;
    // The engine sees the Secret first, so the ConfigMap is the cause.
    let mut seen = scene.engine.requests_from(kind::<ServiceAccount>(), &["secret-seen"]).unwrap();
    timeout(PATIENCE, seen.next()).await.unwrap();
    env.create(object("ConfigMap")).await;
    scene.expect(2, (true, false)).await;
    scene.release_secrets().await;
    scene.expect(3, (true, true)).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_store_that_is_later_than_max_wait_still_wakes_the_reconciler() {
    let env = Env::shared().await;
    let mut scene = Scene::start(&env, TWO_KINDS, Handlers::Given(Duration::from_millis(50))).await;
    env.create(object("Secret")).await;
    env.create(object("ConfigMap")).await;
    scene.expect(2, (true, false)).await;
    scene.release_secrets().await;
    scene.expect(3, (true, true)).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_reconciler_that_names_no_store_is_woken_once_more() {
    let env = Env::shared().await;
    let mut scene = Scene::start(&env, ON_SECRET, Handlers::None).await;
    env.create(object("Secret")).await;
    scene.expect(2, (false, false)).await;
    scene.release_secrets().await;
    scene.expect(3, (false, true)).await;
}

//! Controllers that declare no watch and set no timer, so that only a tracked read can wake them.

mod access;
mod faults;
#[path = "../../../examples/move_tracked.rs"]
#[allow(dead_code, reason = "an example is a program of its own")]
pub mod move_tracked;
mod reads;
mod stories;
mod writes;

use std::{cell::RefCell, fs::File, sync::Arc, time::Duration};

use futures::{StreamExt, channel::mpsc};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    core::Selector,
    runtime::{controller::Action, reflector::ObjectRef, watcher},
};
use kubewake::track::{Controller, Reader, Reads};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tracing_subscriber::fmt::writer::OptionalWriter;

use crate::harness::{Env, PATIENCE, eventually};

/// Long enough for an event to have woken a reconciler, if it was going to.
const QUIET: Duration = Duration::from_millis(700);

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{:?}: {}", .0.kind(), .0)]
    Read(#[from] kubewake::Error),
    #[error(transparent)]
    Kube(#[from] kube::Error),
    #[error("it gave up")]
    GaveUp,
}

type Said = Result<String, Failure>;

/// A controller whose reconciler says what it found.
struct Tracked {
    said: mpsc::UnboundedReceiver<String>,
    reads: Reads<DynamicObject>,
    resource: ApiResource,
    namespace: String,
    _task: JoinSet<()>,
}

fn resource_of(object: &Value) -> ApiResource {
    let api_version = object["apiVersion"].as_str().unwrap();
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, object["kind"].as_str().unwrap()))
}

fn account(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})
}

fn map(name: &str, value: &str) -> Value {
    let metadata = json!({"name": name, "labels": {"value": value}});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"value": value}})
}

fn value_of(map: &ConfigMap) -> String {
    map.data.as_ref().and_then(|data| data.get("value")).cloned().unwrap_or_default()
}

fn shown(map: Option<&ConfigMap>) -> String {
    map.map_or("absent".to_owned(), value_of)
}

/// The three ways to read.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Client,
    Cached,
    Closure,
}

impl Way {
    const ALL: [Self; 3] = [Self::Client, Self::Cached, Self::Closure];

    async fn get(self, reader: &Reader, namespace: &str, name: &str) -> Said {
        Ok(match self {
            Self::Client => shown(Api::namespaced(reader.client(), namespace).get_opt(name).await?.as_ref()),
            Self::Cached => shown(reader.namespaced(namespace).get(name).await?.as_deref()),
            Self::Closure => reader.namespaced(namespace).read(name, value_of).await?.unwrap_or(shown(None)),
        })
    }

    async fn list(self, reader: &Reader, namespace: &str, value: &'static str) -> Said {
        let selector = Selector::from_iter([("value", value)]);
        let names = |maps: &[Arc<ConfigMap>]| maps.iter().map(|map| map.name_any()).collect::<Vec<_>>();
        let names = match self {
            Self::Client => {
                let params = kube::api::ListParams::default().labels_from(&selector);
                let maps = Api::<ConfigMap>::namespaced(reader.client(), namespace).list(&params).await?;
                maps.iter().map(ResourceExt::name_any).collect()
            }
            Self::Cached => names(&reader.namespaced(namespace).list(&selector).await?),
            Self::Closure => reader.namespaced(namespace).read_list(&selector, names).await?,
        };
        Ok(format!("[{}]", names.join(" ")))
    }
}

impl Tracked {
    /// Reconciles one new ServiceAccount, `a`, as the administrator. The reconciler gets its namespace.
    async fn start<F>(env: &Env, reconcile: impl Fn(Reader, String) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Said> + Send + 'static,
    {
        Self::start_as(env, env.client.clone(), reconcile).await
    }

    async fn start_as<F>(env: &Env, client: Client, reconcile: impl Fn(Reader, String) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Said> + Send + 'static,
    {
        let account = env.create(account("a")).await;
        let api = Api::namespaced_with(client, &env.namespace, &resource_of(&account));
        Self::of(env, api, &account, move |object, reader| reconcile(reader, object.namespace().unwrap()))
    }

    /// Reconciles the objects of `api`, which are of the kind of `like`.
    fn of<F>(
        env: &Env,
        api: Api<DynamicObject>,
        like: &Value,
        reconcile: impl Fn(Arc<DynamicObject>, Reader) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Said> + Send + 'static,
    {
        let resource = resource_of(like);
        // A watch outlives its permission until it ends.
        let controller = Controller::new_with(api, watcher::Config::default().timeout(3), resource.clone());
        let reads = controller.reads();
        let (sender, said) = mpsc::unbounded();
        let reconcile = move |object, reader, sender: Arc<mpsc::UnboundedSender<String>>| {
            let work = reconcile(object, reader);
            async move {
                let result = work.await;
                drop(
                    sender.unbounded_send(result.as_ref().map_or_else(|error| format!("error: {error}"), Clone::clone)),
                );
                result.map(|_| Action::await_change())
            }
        };
        let mut task = JoinSet::new();
        task.spawn(
            controller.run(reconcile, |_, _, _| Action::await_change(), Arc::new(sender)).for_each(|_| async {}),
        );
        Self { said, reads, resource, namespace: env.namespace.clone(), _task: task }
    }

    async fn next(&mut self) -> String {
        tokio::time::timeout(PATIENCE, self.said.next()).await.expect("nothing woke the reconciler").unwrap()
    }

    /// The very next reconcile must say this.
    async fn says(&mut self, expected: &str) {
        assert_eq!(self.next().await, expected);
    }

    /// Some reconcile must come to say something that starts so. It gives all that was said until then.
    async fn comes_to_say(&mut self, start: &str) -> Vec<String> {
        let mut said = vec![self.next().await];
        while !said[said.len() - 1].starts_with(start) {
            said.push(self.next().await);
        }
        said
    }

    async fn sleeps(&mut self) {
        assert_eq!(tokio::time::timeout(QUIET, self.said.next()).await.ok(), None, "it was woken");
    }

    /// Passes over what the echoes of its writes make it say.
    async fn falls_asleep(&mut self) {
        while tokio::time::timeout(QUIET, self.said.next()).await.is_ok() {}
    }

    fn reads(&self) -> Vec<String> {
        self.reads.of(&ObjectRef::new_with("a", self.resource.clone()).within(&self.namespace))
    }
}

/// Keeps what is logged on this thread, which runs all the tasks of a test.
fn capture_log(env: &Env) -> impl Fn() -> String + use<> {
    thread_local!(static FILE: RefCell<Option<File>> = const { RefCell::new(None) });
    // A subscriber for one thread would miss a line that another thread had reached first.
    let writer = || FILE.with_borrow(|file| OptionalWriter::from(file.as_ref().map(|file| file.try_clone().unwrap())));
    drop(tracing_subscriber::fmt().with_ansi(false).with_writer(writer).try_init());
    let path = env.dir().join("tracked.log");
    FILE.set(Some(File::create(&path).unwrap()));
    move || std::fs::read_to_string(&path).unwrap()
}

//! `hunt`, on controllers whose gaps are known.

mod real;
mod safety;
mod widgets;

use std::{
    fs,
    path::PathBuf,
    process::Command,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tokio::{sync::OnceCell, task::JoinSet};

use self::widgets::{Flaw, Widgets};
use crate::harness::{Env, Options, Run, manifests::stdout_of, request};

/// Long enough for a controller to answer on a busy machine.
const QUICKLY: [&str; 3] = ["--settle=3s", "--hold=8s", "--parallel=12"];

/// Waits for the program's exit status.
pub async fn ended(run: &mut Run, minutes: u64) -> i32 {
    let deadline = Instant::now() + Duration::from_mins(minutes);
    loop {
        if let Some(status) = run.process.exited() {
            return status.code().unwrap();
        }
        assert!(Instant::now() < deadline, "the hunt runs on after {minutes} minutes:\n{}", run.output());
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

struct Hunted {
    code: i32,
    findings: Vec<Value>,
    log: String,
}

impl Hunted {
    async fn by(env: &Env, command: &mut Command) -> Self {
        Self::of(env.spawn(command)).await
    }

    async fn of(mut run: Run) -> Self {
        let code = ended(&mut run, 10).await;
        println!("{}{}", run.output(), run.log());
        Self { code, findings: run.take_requests(), log: run.log() }
    }

    /// The only finding, whose rule has mended it and passes its own test.
    #[track_caller]
    fn mended(&self, env: &Env) -> &Value {
        let [finding] = &self.findings[..] else { panic!("{} findings", self.findings.len()) };
        assert_eq!((self.code, &finding["verdict"], &finding["mended"]), (1, &json!("missed"), &json!(true)));
        stdout_of(env.kubewake().args(["test", "--strict", "found"]));
        finding
    }

    #[track_caller]
    fn assert_says(&self, code: i32, words: &str) {
        assert!(self.code == code && self.log.contains(words), "exit status {}:\n{}", self.code, self.log);
    }
}

fn hunt(env: &Env) -> Command {
    let mut command = env.kubewake();
    command.args(["hunt", "--context=test", "--yes", "--output=json"]);
    command
}

fn read(env: &Env, path: &Value) -> String {
    fs::read_to_string(env.dir().join(path.as_str().unwrap())).unwrap()
}

/// A controller of widgets, on a server that has no other controller, not even one for namespaces.
struct Workshop {
    env: Env,
    widgets: Widgets,
    controller: JoinSet<()>,
}

impl Workshop {
    async fn new(flaws: &[Flaw]) -> Self {
        static SERVER: OnceCell<Env> = OnceCell::const_new();
        let server = SERVER.get_or_init(|| Env::private_with(Options { crds: false, ..Options::default() })).await;
        let env = server.sibling().await;
        let widgets = Widgets::install(&env, flaws).await;
        let mut controller = JoinSet::new();
        controller.spawn(widgets.clone().run());
        Self { env, widgets, controller }
    }

    /// The widget's objects and `more`, as if saved from the test's own namespace.
    fn fixture(&self, more: &[Value]) -> PathBuf {
        let name = &self.env.namespace;
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {"test": name}}});
        let mut objects = self.widgets.objects();
        objects[2]["metadata"]["namespace"] = json!(name);
        let documents: Vec<_> =
            [namespace].iter().chain(&objects).chain(more).map(|it| serde_saphyr::to_string(it).unwrap()).collect();
        self.env.write("fixture.yaml", &documents.join("---\n"))
    }

    fn command(&self, flags: &[&str]) -> Command {
        let mut command = hunt(&self.env);
        let defaults =
            QUICKLY.iter().filter(|it| flags.iter().all(|flag| flag.split('=').next() != it.split('=').next()));
        command.arg(self.fixture(&[])).arg("--out=found").args(defaults).args(flags);
        command
    }

    async fn hunt(&self, flags: &[&str]) -> Hunted {
        let hunted = Hunted::by(&self.env, &mut self.command(flags)).await;
        self.assert_nothing_is_left().await;
        hunted
    }

    async fn assert_nothing_is_left(&self) {
        let list =
            async |path: String| request(&self.env.client, "GET", &path, &Value::Null).await.unwrap()["items"].take();
        let own = &self.env.namespace;
        assert_eq!(list(format!("/api/v1/namespaces?labelSelector=test%3D{own}")).await, json!([]));
        let elsewhere = format!("fieldSelector=metadata.namespace!%3D{own}");
        assert_eq!(list(format!("/apis/{own}.example.com/v1/widgets?{elsewhere}")).await, json!([]));
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_missing_watch_of_a_child_is_found_and_fails_its_replay_until_it_is_mended() {
    let mut shop = Workshop::new(&[Flaw::NoWatchOfChild]).await;
    let hunted = shop.hunt(&["--only=^delete"]).await;
    let finding = hunted.mended(&shop.env);
    assert_eq!(
        finding["target"],
        json!({"group": format!("{}.example.com", shop.env.namespace), "kind": "Widget", "name": "w"})
    );
    assert_eq!(
        finding["cause"],
        json!({"group": "", "kind": "ConfigMap", "name": "w-config", "event": "delete", "paths": []})
    );
    assert_eq!(finding["wrote"], json!(["ConfigMap/w-config"]));
    assert!(read(&shop.env, &finding["rule"]).contains("- owner: {kind: Widget."));
    hunted.assert_says(1, "1 missed and 0 late in 4 experiments. Objects were woken by the annotation");

    let replay = |env: &Env| {
        let mut command = hunt(env);
        command.arg("--replay").arg(env.dir().join("found")).current_dir("/");
        command
    };
    Hunted::by(&shop.env, &mut replay(&shop.env)).await.assert_says(1, "1 missed and 0 late in 1 experiment.");
    shop.controller.shutdown().await;
    shop.controller.spawn(shop.widgets.without_flaws().run());
    Hunted::by(&shop.env, &mut replay(&shop.env)).await.assert_says(0, "0 missed and 0 late in 1 experiment.");

    // Some controller writes, and not the one that it was found with.
    let file = read(&shop.env, &finding["finding"]).replace("- unknown", "- operator");
    shop.env.write(finding["finding"].as_str().unwrap(), &file);
    Hunted::by(&shop.env, &mut replay(&shop.env)).await.assert_says(3, "The field manager operator did not write");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn all_that_is_missed_of_a_referenced_secret_is_one_finding_that_shows_none_of_its_values() {
    let shop = Workshop::new(&[Flaw::NoWatchOfSecret]).await;
    let hunted = shop.hunt(&["--only=Secret/"]).await;
    let finding = hunted.mended(&shop.env);
    assert_eq!([&finding["target"]["name"], &finding["cause"]["name"]], ["w", "login"]);
    let rule = read(&shop.env, &finding["rule"]);
    for words in
        ["changed(object.data)", "from: object.spec.secretName", "delete Secret/login", "create Secret/login late"]
    {
        assert!(rule.contains(words), "{rule}");
    }
    let files =
        shop.env.dir().join("found").read_dir().unwrap().map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
    let all: Vec<_> = files.chain([hunted.log.clone(), finding.to_string()]).collect();
    assert_eq!(all.len(), 5);
    assert!(all.iter().all(|text| !text.contains("hunter2") && !text.contains("aHVudGVy")), "{all:#?}");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_field_that_a_predicate_forgets_is_found_from_the_schema_beside_a_counter_and_a_timestamp() {
    let shop = Workshop::new(&[Flaw::OneFieldOfClass, Flaw::Counts]).await;
    let hunted = shop.hunt(&["--only=WidgetClass/"]).await;
    let finding = hunted.mended(&shop.env);
    assert_eq!((&finding["cause"]["event"], &finding["cause"]["paths"]), (&json!("update"), &json!(["spec.enabled"])));
    assert!(read(&shop.env, &finding["rule"]).contains("when: changed(object.spec.enabled)\n"));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_counter_and_a_timestamp_are_no_finding_and_other_namespaces_are_untouched() {
    let shop = Workshop::new(&[Flaw::Counts]).await;
    // The fixture names this very namespace.
    let [secret, class, _] = shop.widgets.objects();
    let outside = shop.env.create_all([secret, class]).await;
    let hunted = shop.hunt(&[]).await;
    hunted.assert_says(0, "0 missed and 0 late in 29 experiments.");
    hunted.assert_says(0, "every wake brings them: status.reconciles of Widget/w changed.");
    for object in &outside {
        assert_eq!(&shop.env.get(object).await, object);
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn what_a_timer_makes_up_for_is_late() {
    let shop = Workshop::new(&[Flaw::NoWatchOfChild, Flaw::Timer(Duration::from_secs(25))]).await;
    let hunted = shop.hunt(&["--only=^delete ConfigMap", "--hold=60s"]).await;
    let [finding] = &hunted.findings[..] else { panic!("{} findings", hunted.findings.len()) };
    assert_eq!((hunted.code, &finding["verdict"], &finding["rule"]), (0, &json!("late"), &Value::Null));
    assert!((4..60).contains(&finding["delaySeconds"].as_u64().unwrap()), "{finding}");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_controller_that_answers_later_than_the_time_to_settle_is_waited_for() {
    let shop = Workshop::new(&[Flaw::NoWatchOfSecret, Flaw::Lags(Duration::from_secs(3))]).await;
    let hunted = shop.hunt(&["--only=^delete Secret", "--settle=2s", "--hold=12s"]).await;
    assert_eq!(hunted.mended(&shop.env)["cause"]["name"], "login");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_restart_sees_through_a_filter_on_generation() {
    // With those watches, an annotation on the Secret or the class would reach it.
    let mut shop =
        Workshop::new(&[Flaw::NoWatchOfChild, Flaw::NoWatchOfSecret, Flaw::OneFieldOfClass, Flaw::FiltersOnGeneration])
            .await;
    shop.hunt(&["--only=^delete ConfigMap"]).await.assert_says(0, "needs `--restart`");

    shop.controller.shutdown().await;
    let (widgets, signal) = (shop.widgets.clone(), shop.env.dir().join("restart"));
    shop.controller.spawn(async move {
        loop {
            let asked = async {
                while fs::remove_file(&signal).is_err() {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            };
            tokio::select! {
                () = widgets.clone().run() => {}
                () = asked => {}
            }
        }
    });
    let hunted = shop.hunt(&["--only=^delete ConfigMap", "--restart=touch restart"]).await;
    let finding = hunted.mended(&shop.env);
    assert_eq!(finding["target"]["kind"], "Widget");
    hunted.assert_says(1, "woken by the restart command");
    let replay = Hunted::by(&shop.env, hunt(&shop.env).arg("--replay").arg(finding["finding"].as_str().unwrap())).await;
    replay.assert_says(2, "give `--restart COMMAND`");
}

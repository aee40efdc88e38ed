//! The image, run by buildah as a kubelet would run it: as its own user, and with nothing but the pod's files and variables.

use rustix::process::{Pid, Signal, kill_process};

use super::*;

const IMAGE: &str = "kubewake:local";
const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// With a store of its own, and no daemon or network.
fn in_own_store(env: &Env, program: &Path) -> Command {
    let [graph, run] = ["images", "run"].map(|folder| env.dir().join(folder));
    let storage = format!("[storage]\ndriver = \"vfs\"\ngraphroot = {graph:?}\nrunroot = {run:?}\n");
    let mut command = Command::new(program);
    command.env("CONTAINERS_STORAGE_CONF", env.write("storage.conf", &storage)).env("BUILDAH_ISOLATION", "chroot");
    // It wants a policy for signatures, although nothing is pulled.
    fs::create_dir_all(env.dir().join(".config/containers")).unwrap();
    env.write(".config/containers/policy.json", r#"{"default": [{"type": "insecureAcceptAnything"}]}"#);
    command.env("HOME", env.dir()).env("BUILDER", "buildah").current_dir(env.dir());
    command
}

/// The process in the container, which is killed on drop.
struct Contained(Pid);

impl Contained {
    fn find(argument: &str) -> Self {
        let is_it = |folder: &PathBuf| {
            let line = fs::read_to_string(folder.join("cmdline")).unwrap_or_default();
            line.starts_with("/usr/local/bin/kubewake\0") && line.split('\0').any(|given| given == argument)
        };
        let folder = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path()).find(is_it).unwrap();
        Self(Pid::from_raw(folder.file_name().unwrap().to_str().unwrap().parse().unwrap()).unwrap())
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.0)).unwrap()
    }
}

impl Drop for Contained {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = kill_process(self.0, Signal::KILL);
        }
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn it_wakes_a_machine_with_the_charts_arguments_and_service_account() {
    let mut env = Env::shared().await;
    let release = repository("scripts/release");
    stdout_of(in_own_store(&env, &release).args(["archive", env!("CARGO_BIN_EXE_kubewake"), "linux", "any", "dist"]));
    let archive = format!("dist/kubewake-{}-linux-any.tar.gz", env!("CARGO_PKG_VERSION"));
    stdout_of(in_own_store(&env, &release).args(["image", &archive, IMAGE]));

    let namespace = env.namespace.clone();
    let port = free_port();
    let mut helm = helm(&env, "template", &[]);
    let yaml = stdout_of(helm.arg(format!("--set=listenAddress=127.0.0.1,httpPort={port},namespaces={{{namespace}}}")));
    env.apply(&yaml, &[]);
    let objects = documents(&yaml);
    let mut container = Container::of(&env, &objects);
    container.ports[0].1 = port;
    container.mount(&objects);
    let kubeconfig = env.act_as(&namespace, text(&container.pod["serviceAccountName"])).await;
    env.wait_for_roles(&objects).await;
    let machine = waiting_machine(&env).await;

    let account = env.dir().join("account");
    let token = documents(&fs::read_to_string(kubeconfig).unwrap())[0]["users"][0]["user"]["token"].take();
    let authority = fs::read_to_string(env.server.dir().join("certs/apiserver.crt")).unwrap();
    swap_files(&account, json!({"token": token, "ca.crt": authority, "namespace": namespace}).as_object().unwrap());

    let buildah = || in_own_store(&env, Path::new("buildah"));
    // Its default limits are higher than it may be allowed to set.
    let from = ["from", "--pull=never", "--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"];
    let name = stdout_of(buildah().args(from).arg(text(&container.spec["image"])));
    let inspected: Value = serde_json::from_str(&stdout_of(buildah().args(["inspect", name.trim()]))).unwrap();
    let mut command = buildah();
    command.args(["run", "--cap-drop=all", "--env=KUBERNETES_SERVICE_HOST=127.0.0.1"]);
    command.arg(format!("--env=KUBERNETES_SERVICE_PORT={}", env.server.port()));
    command.arg(format!("--volume={}:{ACCOUNT}:ro", account.display()));
    for (folder, _) in container.mounts() {
        command.arg(format!(
            "--volume={}:/{}:ro",
            folder.display(),
            folder.strip_prefix(&container.root).unwrap().display()
        ));
    }
    let arguments = items(&inspected["OCIv1"]["config"]["Entrypoint"]).iter().chain(items(&container.spec["args"]));
    let mut run = env.spawn(command.args([name.trim(), "--"]).args(arguments.map(text)));
    run.ready().await;

    let process = Contained::find(&format!("--http-listen=127.0.0.1:{port}"));
    assert!(process.read("status").contains("Uid:\t65532\t65532"), "{}", process.read("status"));
    assert!(process.read("root/etc/ssl/certs/ca-certificates.crt").contains("BEGIN CERTIFICATE"));
    env.wait_for_annotation(&machine).await;
    let probe = &container.spec["readinessProbe"]["httpGet"];
    assert_eq!(get(&container, &probe["port"], text(&probe["path"]), "").await.unwrap(), "HTTP/1.1 200 OK");
    assert!(!run.log().contains("missing permission") && !run.log().contains(r#""ERROR""#), "{}", run.log());

    kill_process(process.0, Signal::TERM).unwrap();
    assert!(run.wait().await.success());
}

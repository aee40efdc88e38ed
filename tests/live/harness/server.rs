//! etcd and kube-apiserver on loopback.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use kube::config::{KubeConfigOptions, Kubeconfig};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use super::process::{Process, Scratch};
use super::{eventually, request, unique};

/// The user who has every right.
pub const ADMIN: &str = "admin";

/// The token file is read once, so every user that a test may ask for is in it from the start.
const USERS: usize = 500;

pub struct Options {
    /// More flags for kube-apiserver, such as `--watch-cache=false`.
    pub flags: &'static [&'static str],
    /// Whether to install the CRDs.
    pub crds: bool,
    /// Whether to run on etcd 3.4, where a streaming list fails. Put `etcd_3_4` in the name of such a test, and
    /// `etcd_3_6` in that of one which needs streaming lists: by these `scripts/test` skips what cannot run.
    pub old_etcd: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { flags: &[], crds: true, old_etcd: false }
    }
}

/// A copy of etcd's data.
pub struct Backup(PathBuf);

pub struct Server {
    // Dropped in this order.
    apiserver: Mutex<Option<Process>>,
    etcd: Mutex<Option<Process>>,
    scratch: Scratch,
    port: u16,
    etcd_program: PathBuf,
    etcd_port: u16,
    flags: &'static [&'static str],
    secret: u128,
    users_taken: AtomicUsize,
}

impl Server {
    pub async fn start(options: Options) -> Self {
        let server = Self {
            apiserver: Mutex::default(),
            etcd: Mutex::default(),
            scratch: Scratch::new(),
            port: free_port(),
            etcd_program: etcd_program(options.old_etcd),
            etcd_port: free_port(),
            flags: options.flags,
            secret: fastrand::u128(..),
            users_taken: AtomicUsize::new(0),
        };
        let mut tokens = format!("{},{ADMIN},{ADMIN},system:masters\n", server.token(ADMIN));
        for user in (0..USERS).map(user_name) {
            tokens += &format!("{},{user},{user}\n", server.token(&user));
        }
        fs::write(server.dir().join("tokens.csv"), tokens).unwrap();
        server.start_etcd().await;
        server.start_apiserver().await;
        if options.crds {
            server.install_crds().await;
        }
        server
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn dir(&self) -> &Path {
        self.scratch.path()
    }

    /// Kills kube-apiserver without warning. etcd runs on.
    pub fn kill_apiserver(&self) {
        self.apiserver.lock().unwrap().take();
    }

    /// Kills kube-apiserver if it runs, starts it on the same port, and waits until it is ready.
    pub async fn start_apiserver(&self) {
        self.kill_apiserver();
        let mut command = program("kube-apiserver", &asset("kube-apiserver"), self.dir());
        command
            .arg(format!("--etcd-servers={}", self.etcd_url()))
            .arg(format!("--secure-port={}", self.port))
            .args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--cert-dir=certs",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=RBAC",
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=10.0.0.0/24",
                "--disable-admission-plugins=ServiceAccount",
                "--service-account-issuer=https://localhost",
                // The server makes its own TLS key before it reads these, which saves us making one.
                "--service-account-key-file=certs/apiserver.key",
                "--service-account-signing-key-file=certs/apiserver.key",
            ])
            .args(self.flags);
        let mut process = Process::spawn(&mut command);
        wait_for_port("kube-apiserver", &mut process, self.dir(), self.port).await;
        *self.apiserver.lock().unwrap() = Some(process);
        let client = self.admin().await;
        eventually("kube-apiserver to be ready", async || get_text(&client, "/readyz").await).await;
    }

    /// Runs `kube-scheduler` or `kube-controller-manager` on this server, until the result is dropped.
    pub fn start_component(&self, name: &str, flags: &[&str]) -> Process {
        fs::write(self.dir().join("components.kubeconfig"), self.kubeconfig(ADMIN, self.port, "default").to_string())
            .unwrap();
        let mut command = program(name, &asset(name), self.dir());
        // Port 0 has it serve nothing.
        command.args(["--kubeconfig=components.kubeconfig", "--secure-port=0", "--leader-elect=false"]).args(flags);
        Process::spawn(&mut command)
    }

    async fn start_etcd(&self) {
        let mut command = program("etcd", &self.etcd_program, self.dir());
        command
            .args(["--data-dir=etcd", "--unsafe-no-fsync", "--listen-peer-urls=http://127.0.0.1:0"])
            .arg(format!("--listen-client-urls={}", self.etcd_url()))
            .arg(format!("--advertise-client-urls={}", self.etcd_url()));
        let mut process = Process::spawn(&mut command);
        wait_for_port("etcd", &mut process, self.dir(), self.etcd_port).await;
        *self.etcd.lock().unwrap() = Some(process);
    }

    fn etcd_url(&self) -> String {
        format!("http://127.0.0.1:{}", self.etcd_port)
    }

    /// Copies etcd's data, for [`Server::restore`]. No connection is broken.
    pub fn back_up(&self) -> Backup {
        let backup = Backup(self.dir().join(unique("backup")));
        let mut etcd = self.etcd.lock().unwrap();
        let etcd = etcd.as_mut().unwrap();
        etcd.signal(Signal::STOP);
        let copied = Command::new("cp").arg("-Rp").arg(self.dir().join("etcd")).arg(&backup.0).status();
        etcd.signal(Signal::CONT);
        assert!(copied.unwrap().success());
        backup
    }

    /// Kills both servers, puts the copy back and starts them again. Resource versions go back to what they were.
    pub async fn restore(&self, backup: Backup) {
        self.kill_apiserver();
        self.etcd.lock().unwrap().take();
        fs::remove_dir_all(self.dir().join("etcd")).unwrap();
        fs::rename(backup.0, self.dir().join("etcd")).unwrap();
        self.start_etcd().await;
        self.start_apiserver().await;
    }

    /// Discards etcd's history, so that a watch from any version seen so far gets 410 Gone. The watch cache
    /// keeps a history of its own: use `--watch-cache=false`, or compact while kube-apiserver is down.
    pub async fn compact(&self) {
        let etcd = kube::Client::try_from(kube::Config::new(self.etcd_url().parse().unwrap())).unwrap();
        // A watch asks for the revision after its own, and the revision compacted at is still served.
        let marker = json!({"key": "AA=="});
        request(&etcd, "POST", "/v3/kv/put", &marker).await.unwrap();
        let last = request(&etcd, "POST", "/v3/kv/put", &marker).await.unwrap();
        let compaction = json!({"revision": last["header"]["revision"], "physical": true});
        request(&etcd, "POST", "/v3/kv/compaction", &compaction).await.unwrap();
    }

    /// The sum of the series of one of the server's metrics that have all these labels.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let text = get_text(&self.admin().await, "/metrics").await.unwrap();
        text.lines()
            .filter_map(|line| line.strip_prefix(name)?.strip_prefix('{')?.rsplit_once("} "))
            .filter(|(series, _)| {
                labels.iter().all(|(key, value)| series.split(',').any(|pair| pair == format!("{key}=\"{value}\"")))
            })
            .map(|(_, value)| value.parse::<f64>().unwrap())
            .sum()
    }

    /// How many watches are open on a resource, such as `machines`.
    pub async fn open_watches(&self, resource: &str) -> usize {
        let labels = [("resource", resource), ("verb", "WATCH")];
        self.metric("apiserver_longrunning_requests", &labels).await as usize
    }

    /// Lends another server the certificate that this one made for loopback. `certs/apiserver.crt` holds its CA.
    pub fn tls_acceptor(&self) -> TlsAcceptor {
        let [chain, key] = ["crt", "key"].map(|ending| self.dir().join(format!("certs/apiserver.{ending}")));
        let certificates = CertificateDer::pem_file_iter(chain).unwrap().map(Result::unwrap).collect();
        let key = PrivateKeyDer::from_pem_file(key).unwrap();
        #[expect(deprecated, reason = "ring is the only provider that is built")]
        let config = ServerConfig::builder().with_no_client_auth().with_single_cert(certificates, key).unwrap();
        Arc::new(config).into()
    }

    pub fn token(&self, user: &str) -> String {
        format!("{user}-{:x}", self.secret)
    }

    /// A kubeconfig whose cluster, user and context are each named `test`.
    pub fn kubeconfig(&self, user: &str, port: u16, namespace: &str) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": {
                "server": format!("https://127.0.0.1:{port}"),
                "certificate-authority": self.dir().join("certs/apiserver.crt"),
            }}],
            "users": [{"name": "test", "user": {"token": self.token(user)}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
        })
    }

    /// A client is tied to the runtime that made it, and each test has its own, so none is kept here.
    pub(super) async fn client(&self, user: &str, port: u16, namespace: &str) -> kube::Client {
        let file = Kubeconfig::from_yaml(&self.kubeconfig(user, port, namespace).to_string()).unwrap();
        let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
        let mut config = config.unwrap();
        config.proxy_url = None;
        config.try_into().unwrap()
    }

    pub(super) async fn admin(&self) -> kube::Client {
        self.client(ADMIN, self.port, "default").await
    }

    pub(super) fn unused_user(&self) -> String {
        let number = self.users_taken.fetch_add(1, Ordering::Relaxed);
        assert!(number < USERS, "raise USERS");
        user_name(number)
    }
}

/// A loopback port that nothing listens on. It lies below the range that the kernel gives to outgoing
/// connections, so that none takes it while a server restarts.
pub fn free_port() -> u16 {
    std::iter::repeat_with(|| fastrand::u16(10_000..32_000))
        .take(1000)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .expect("no free port on loopback")
}

fn user_name(number: usize) -> String {
    format!("user-{number}")
}

/// `TEST_ASSET_ETCD` comes before `KUBEBUILDER_ASSETS`, as it does for envtest.
fn etcd_program(old: bool) -> PathBuf {
    let named = |variable| std::env::var_os(variable).map(|path| std::path::absolute(path).unwrap());
    if old {
        named("KUBEWAKE_OLD_ETCD").expect("KUBEWAKE_OLD_ETCD must name etcd 3.4: run scripts/test")
    } else {
        named("TEST_ASSET_ETCD").unwrap_or_else(|| asset("etcd"))
    }
}

fn asset(name: &str) -> PathBuf {
    let assets = std::env::var_os("KUBEBUILDER_ASSETS")
        .expect("KUBEBUILDER_ASSETS must name a folder with etcd and kube-apiserver: run scripts/test");
    std::path::absolute(assets).unwrap().join(name)
}

fn program(name: &str, path: &Path, dir: &Path) -> Command {
    let log = File::create(dir.join(format!("{name}.log"))).unwrap();
    let mut command = Command::new(path);
    command.current_dir(dir).stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
    command
}

async fn wait_for_port(name: &str, process: &mut Process, dir: &Path, port: u16) {
    let log = || fs::read_to_string(dir.join(format!("{name}.log"))).unwrap_or_default();
    // kube-apiserver listens a moment before its certificate is on disk, and writes the key after that.
    let has_certificate = || name == "etcd" || dir.join("certs/apiserver.key").exists();
    eventually(&format!("{name} to listen"), async || {
        if let Some(status) = process.exited() {
            panic!("{name} ended with {status}:\n{}", log());
        }
        let listening = has_certificate() && TcpStream::connect(("127.0.0.1", port)).is_ok();
        listening.then_some(()).ok_or_else(log)
    })
    .await;
}

async fn get_text(client: &kube::Client, path: &str) -> Result<String, String> {
    let request = http::Request::get(path).body(Vec::new()).unwrap();
    client.request_text(request).await.map_err(|error| error.to_string())
}

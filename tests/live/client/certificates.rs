//! Certificates that expire, and those that rustls refuses. They are made with `openssl`.

use std::fs;

use k8s_openapi::jiff::Timestamp;

use super::*;
use crate::harness::{Options, manifests::stdout_of};

const P_256: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";
const P_521: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-521";

const CA_SETTINGS: &str = "
[ca]
default_ca = test
[test]
database = index
serial = serial
new_certs_dir = .
certificate = ca.crt
private_key = ca.key
default_md = sha256
unique_subject = no
policy = names
x509_extensions = client
[names]
commonName = supplied
organizationName = supplied
[client]
extendedKeyUsage = clientAuth
";

/// An X.509 version 1 certificate. OpenSSL 3.2 and later make one only when told to, by a flag that earlier ones lack.
const VERSION_1: &str = "
-----BEGIN CERTIFICATE-----
MIIBFjCBvQIUHU4UTtvS0RGAVUlJrIaRG53jxgcwCgYIKoZIzj0EAwIwDTELMAkG
A1UEAwwCdjEwIBcNMjYxMjI2MDgwODMxWhgPMjEyNjEyMDIwODA4MzFaMA0xCzAJ
BgNVBAMMAnYxMFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAESWgohWi2Oc+uz0Xl
cIjOrJb0OLCbuJtaqtw49FgKCfglVUbps+RxRNtRdVpmuum8yt8g9CawHu9lTErC
TA3Z7DAKBggqhkjOPQQDAgNIADBFAiBbAOeB+J9nfUorMj4C3PIdsRzERYjrOT1f
DoQLvvJYYgIhAI2iQyd3fNWEvPecEaZJqYQ4Y65UzPqlW/OrKPdyKHVX
-----END CERTIFICATE-----
";

/// A folder in which to run `openssl`.
struct Authority(tempfile::TempDir);

impl Authority {
    fn new() -> Self {
        let authority = Self(tempfile::tempdir().unwrap());
        for (name, text) in [("settings", CA_SETTINGS), ("index", ""), ("serial", "01")] {
            fs::write(authority.path(name), text).unwrap();
        }
        authority.sign_itself("ca", P_256);
        authority
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn openssl(&self, arguments: &str) {
        stdout_of(Command::new("openssl").current_dir(&self.0).args(arguments.split_whitespace()));
    }

    fn sign_itself(&self, name: &str, key: &str) {
        let extensions = "-addext subjectAltName=IP:127.0.0.1";
        self.openssl(&format!(
            "req -x509 {key} -nodes -subj /CN={name} {extensions} -keyout {name}.key -out {name}.crt"
        ));
    }

    /// An administrator's certificate and key, as a kubeconfig's user.
    fn issue(&self, name: &str, key: &str, lifetime: Duration) -> Value {
        self.openssl(&format!("req {key} -nodes -subj /CN={name}/O=system:masters -keyout {name}.key -out request"));
        let end = (Timestamp::now() + lifetime).strftime("%y%m%d%H%M%SZ");
        self.openssl(&format!("ca -batch -notext -config settings -in request -enddate {end} -out {name}.crt"));
        self.user(name)
    }

    fn user(&self, name: &str) -> Value {
        json!({"client-certificate": self.path(&format!("{name}.crt")), "client-key": self.path(&format!("{name}.key"))})
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// A server that trusts it, with the certificate `old`, which is about to expire, and `new`.
    async fn server(&self) -> Env {
        let flag: &str = format!("--client-ca-file={}", self.path("ca.crt").display()).leak();
        let env = Env::private_with(Options { flags: vec![flag].leak(), crds: false, ..Options::default() }).await;
        self.issue("new", P_256, Duration::from_secs(3600));
        self.issue("old", P_256, Duration::from_secs(15));
        env
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn an_expired_exec_certificate_is_replaced() {
    let authority = Authority::new();
    let env = authority.server().await;
    let status = |name: &str| {
        let [certificate, key] = ["crt", "key"].map(|ending| authority.read(&format!("{name}.{ending}")));
        json!({"clientCertificateData": certificate, "clientKeyData": key})
    };
    let plugin = Plugin::giving(&env, status("old"));
    let mut run = start(&env, &kubeconfig(&env, plugin.user())).await;
    plugin.give(status("new"));
    expect_it_to_outlive(&env, &mut run, authority.user("old")).await;
    assert_eq!(plugin.runs().len(), 2);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn rotated_certificate_files_are_read_again() {
    let authority = Authority::new();
    let env = authority.server().await;
    let install = |name: &str| {
        let [certificate, key] = ["crt", "key"].map(|ending| authority.read(&format!("{name}.{ending}")));
        json!({"client-certificate": replace(&env, "tls.crt", &certificate), "client-key": replace(&env, "tls.key", &key)})
    };
    let mut run = start(&env, &kubeconfig(&env, install("old"))).await;
    install("new");
    expect_it_to_outlive(&env, &mut run, authority.user("old")).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_client_certificate_that_rustls_refuses_is_explained() {
    let env = Env::shared().await;
    let authority = Authority::new();
    let user = authority.issue("large", P_521, Duration::from_secs(3600));
    let log = refusal(&env, &kubeconfig(&env, user)).await;
    assert!(log.contains("the client key") && log.contains("not P-521"), "{log}");

    let user = json!({"client-certificate": env.write("v1.crt", VERSION_1), "client-key": authority.path("ca.key")});
    let log = refusal(&env, &kubeconfig(&env, user)).await;
    assert!(log.contains("X.509 version 1"), "{log}");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_server_certificate_that_rustls_refuses_is_explained() {
    let env = Env::shared().await;
    let authority = Authority::new();
    authority.sign_itself("large", P_521);
    for (name, said) in [("ca", "the server's certificate is a CA certificate"), ("large", "key is P-521")] {
        // The harness could not talk to an API server with such a certificate either.
        let port = crate::harness::free_port();
        let arguments = format!("s_server -quiet -www -accept 127.0.0.1:{port} -cert {name}.crt -key {name}.key");
        let _server = env.spawn(Command::new("openssl").current_dir(&authority.0).args(arguments.split(' ')));
        let listening = async || std::net::TcpStream::connect(("127.0.0.1", port)).map_err(|error| error.to_string());
        eventually("openssl to listen", listening).await;
        let mut config = env.server.kubeconfig(ADMIN, port, &env.namespace);
        config["clusters"][0]["cluster"]["certificate-authority"] = json!(authority.path(&format!("{name}.crt")));
        let log = refusal(&env, &env.write("kubeconfig", &config.to_string())).await;
        assert!(log.contains(said), "{log}");
    }
}

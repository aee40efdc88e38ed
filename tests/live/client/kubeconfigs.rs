//! What works with kubectl works here, and what does not is named.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use super::*;
use crate::harness::{manifests::stdout_of, proxy::Proxy};

async fn expect_it_to_work(env: &Env, user: Value) {
    let path = kubeconfig(env, user);
    stdout_of(env.tool("kubectl").env("KUBECONFIG", &path).args(["get", "configmaps"]));
    expect_a_wake_up(env, &mut start(env, &path).await).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_token_file_may_end_in_a_newline() {
    let env = Env::shared().await;
    for end in ["\n", "\r\n"] {
        env.write("token", &(env.server.token(ADMIN) + end));
        expect_it_to_work(&env, json!({"tokenFile": "token"})).await;
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_token_file_comes_before_a_token_unless_it_is_missing() {
    let env = Env::shared().await;
    let token = env.server.token(ADMIN);
    expect_it_to_work(&env, json!({"token": "stale", "tokenFile": env.write("token", &token)})).await;
    expect_it_to_work(&env, json!({"token": token, "tokenFile": "missing"})).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn empty_fields_do_not_hide_a_plugin() {
    let env = Env::shared().await;
    let mut user = Plugin::giving(&env, json!({"token": env.server.token(ADMIN)})).user();
    for field in ["token", "tokenFile", "username", "password", "client-certificate", "client-key-data", "as"] {
        user[field] = "".into();
        expect_it_to_work(&env, user.clone()).await;
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_plugin_runs_once_and_is_told_what_kubectl_tells_it() {
    let env = Env::shared().await;
    let plugin = Plugin::giving(&env, json!({"token": env.server.token(ADMIN)}));
    let mut user = plugin.user();
    user["exec"]["provideClusterInfo"] = true.into();
    expect_it_to_work(&env, user).await;
    let [mut by_kubectl, by_kubewake] = plugin.runs().try_into().unwrap();
    by_kubectl["spec"]["cluster"].as_object_mut().unwrap().retain(|_, value| !value.is_null());
    assert_eq!(by_kubewake, by_kubectl);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_plugin_that_is_missing_or_fails_is_named_and_its_secrets_are_not() {
    let env = Env::shared().await;
    let shell = |script: &str| json!({"command": "sh", "args": ["-c", script]});
    let missing = json!({"command": "acme-login", "installHint": "Install it:\n\n  brew install acme-login\n"});
    for (mut exec, said) in [
        (missing, &["the exec plugin `acme-login` cannot be started", "brew install acme-login"][..]),
        (shell("echo hunter2; echo session over >&2; exit 3"), &["`sh` failed (exit status: 3)", "session over"]),
        (shell("echo '{hunter2'"), &["`sh` printed no ExecCredential"]),
        (shell(r#"printf %s '{"status": {"token": "hunter2\nb"}}'"#), &["the bearer token has a line break"]),
    ] {
        exec["apiVersion"] = EXEC_VERSION.into();
        let log = refusal(&env, &kubeconfig(&env, json!({"exec": exec}))).await;
        assert!(said.iter().all(|part| log.contains(part)) && !log.contains("hunter2"), "{log}");
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn every_request_names_the_program() {
    let env = Env::shared().await;
    let proxy = Proxy::start(&env).await;
    expect_a_wake_up(&env, &mut start(&env, &proxy.kubeconfig).await).await;
    for seen in proxy.seen() {
        let expected = concat!("kubewake/", env!("CARGO_PKG_VERSION"), " (");
        assert!(seen.user_agent.as_ref().is_some_and(|agent| agent.starts_with(expected)), "{seen:?}");
    }
}

/// A SOCKS5 proxy that joins every client to the API server, whatever it asks for.
async fn socks_proxy(server_port: u16, clients: Arc<AtomicUsize>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("socks5://{}", listener.local_addr().unwrap());
    let serve = move |mut client: TcpStream| async move {
        // The greeting offers one method, and the request names an IPv4 address.
        client.read_exact(&mut [0; 3]).await?;
        client.write_all(&[5, 0]).await?;
        client.read_exact(&mut [0; 10]).await?;
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
        tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(("127.0.0.1", server_port)).await?).await
    };
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            clients.fetch_add(1, Ordering::Relaxed);
            tokio::spawn(serve(client));
        }
    });
    url
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_socks5_proxy_is_used() {
    let env = Env::shared().await;
    let clients = Arc::new(AtomicUsize::new(0));
    let mut config = config_for(&env, json!({"token": env.server.token(ADMIN)}));
    config["clusters"][0]["cluster"]["proxy-url"] = socks_proxy(env.server.port(), clients.clone()).await.into();
    expect_a_wake_up(&env, &mut start(&env, &env.write("kubeconfig", &config.to_string())).await).await;
    assert!(clients.load(Ordering::Relaxed) > 0);
}

/// An OpenID provider, with the API server's certificate, that gives `id_token` for the refresh token `good`.
async fn issuer(env: &Env, id_token: &str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let document = json!({"token_endpoint": format!("{url}/token"), "id_token": id_token}).to_string();
    let acceptor = env.server.tls_acceptor();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let mut socket = BufReader::new(acceptor.accept(socket).await.unwrap());
            let mut head = String::new();
            while socket.read_line(&mut head).await.unwrap() > 2 {}
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut form = vec![0; length.unwrap_or(0)];
            socket.read_exact(&mut form).await.unwrap();
            let is_good = head.starts_with("GET") || String::from_utf8(form).unwrap().contains("refresh_token=good");
            let status = if is_good { "200 OK" } else { "400 Bad Request" };
            let length = document.len();
            let answer =
                format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{document}");
            socket.write_all(answer.as_bytes()).await.unwrap();
            socket.flush().await.unwrap();
        }
    });
    url
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn an_oidc_provider_refreshes_its_token() {
    let mut env = Env::shared().await;
    let token = Token::issue(&mut env).await;
    let url = issuer(&env, &token.text).await;
    let spawn = |mut config: Value| {
        json_patch::merge(&mut config, &json!({"idp-issuer-url": url, "client-id": "kubewake"}));
        let path = kubeconfig(&env, json!({"auth-provider": {"name": "oidc", "config": config}}));
        env.spawn(command(&env, &path).env("SSL_CERT_FILE", env.server.dir().join("certs/apiserver.crt")))
    };
    // Its claims are `{"exp":1}`.
    let expired = "e30.eyJleHAiOjF9.c2ln";
    for config in
        [json!({"refresh-token": "good", "id-token": expired, "client-secret": "s"}), json!({"refresh-token": "good"})]
    {
        let mut run = spawn(config);
        run.ready().await;
        expect_a_wake_up(&env, &mut run).await;
    }
    let mut run = spawn(json!({"refresh-token": "spent", "id-token": expired}));
    assert_eq!(run.wait().await.code(), Some(2));
    assert!(run.log().contains("auth-provider gives no token"), "{}", run.log());
}

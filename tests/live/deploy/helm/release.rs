//! The steps of `scripts/release`.

use super::*;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_release_has_a_program_that_krew_finds_and_a_chart_that_names_its_image() {
    let env = Env::shared().await;
    let release = |args: &[&str]| {
        let helm = PathBuf::from(env.tool("helm").get_program());
        let path = format!("{}:{}", std::env::var("PATH").unwrap(), helm.parent().unwrap().display());
        let mut command = Command::new(repository("scripts/release"));
        command.args(args).current_dir(env.dir()).env("PATH", path).env("HOME", env.dir());
        command
    };
    stdout_of(&mut release(&["check", &format!("v{VERSION}")]));
    let refused = release(&["check", "v9.9.9"]).output().unwrap();
    assert!(!refused.status.success() && String::from_utf8_lossy(&refused.stderr).contains("the tag is v9.9.9"));

    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_kubewake"), env.dir().join("kubewake")).unwrap();
    let refused = release(&["archive", "./kubewake", "linux", "amd64", "dist"]).output().unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("there is no program ./kubectl-wake"), "{refused:?}");
    fs::copy(env!("CARGO_BIN_EXE_kubectl-wake"), env.dir().join("kubectl-wake")).unwrap();

    // A debug build would take long to compress, so a script stands in for it.
    for (os, arch) in [("darwin", "arm64"), ("linux", "amd64")] {
        let script = format!("#!/bin/sh\n# {os}\nexec '{}' \"$@\"\n", env!("CARGO_BIN_EXE_kubewake"));
        stdout_of(Command::new("install").arg(env.write("script", &script)).arg(env.dir().join("program")));
        stdout_of(&mut release(&["archive", "./program", os, arch, "dist"]));
    }
    stdout_of(&mut release(&["chart", "registry.test:5000/a/kubewake:v1", "dist"]));
    stdout_of(&mut release(&["krew", "https://files.test/v1/", "dist"]));

    let dist = env.dir().join("dist");
    let plugin = documents(&fs::read_to_string(dist.join("wake.yaml")).unwrap()).remove(0);
    let [_, linux] = items(&plugin["spec"]["platforms"]) else { panic!("{plugin}") };
    assert_eq!(linux["selector"], json!({"matchLabels": {"os": "linux", "arch": "amd64"}}));
    let archive = dist.join(text(&linux["uri"]).strip_prefix("https://files.test/v1/").unwrap());
    assert_eq!(stdout_of(Command::new("sha256sum").arg(&archive))[..64], linux["sha256"]);
    stdout_of(Command::new("tar").arg("-xzf").arg(archive).current_dir(&dist));
    // krew puts a link to the plugin on the PATH.
    assert_eq!(linux["bin"], "kubectl-wake");
    std::os::unix::fs::symlink(dist.join("kubectl-wake"), env.dir().join("link")).unwrap();
    fs::remove_file(env.dir().join("kubewake")).unwrap();
    let version = stdout_of(Command::new(env.dir().join("link")).arg("--version"));
    assert_eq!(version.trim().replace("kubewake ", "v"), plugin["spec"]["version"]);

    let mut helm = env.tool("helm");
    helm.args(["template", "--set=rulesConfigMap=r,rbac.create=false"])
        .arg(dist.join(format!("kubewake-{VERSION}.tgz")));
    assert_eq!(
        Container::of(&env, &documents(&stdout_of(&mut helm))).spec["image"],
        "registry.test:5000/a/kubewake:v1"
    );
}

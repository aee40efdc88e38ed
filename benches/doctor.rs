//! `kubewake doctor` on large dumps: `cargo bench --bench doctor`. It needs Linux, and 400 MB for a temporary file.
//!
//! Each dump is a real one, as kubectl printed it, whose Cluster is repeated in one namespace and given 20 Machines.
//! The last case shows growth: many roots hold up one object, for which as many others wait.
//! `cargo bench --bench doctor -- growth` runs that alone.
//!
//! With `-- cluster` it puts such a dump into a real API server instead, beside 300 CRDs, and compares `doctor -A` with
//! kubectl. That needs the servers and kubectl in `KUBEBUILDER_ASSETS`.

#[path = "../tests/live/harness/mod.rs"]
mod harness;

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, BufRead, BufReader, BufWriter, Write},
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use flate2::read::GzDecoder;
use serde_json::{Value, json};

use self::harness::{Env, Options};

/// The dump, the end of the name of a worker to repeat, how often to add it, and the findings for each Cluster.
const CASES: [(&str, &str, usize, usize); 2] =
    [("healthy-plain", "472xp", 15, 0), ("control-plane-vm-fails", "89ht8", 17, 1)];

const CLUSTERS_IN_SERVER: usize = 300;
const CRDS: usize = 300;

const HUB_RULES: &str = "
version: 1
waits:
  - name: order
    waiter: Job.example.com
    needs: [{name: earlier, of: [{ref: {kind: Job.example.com, from: object.after}}], all: object.done}]
";

fn main() -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    if std::env::args().any(|argument| argument == "growth") {
        return measure_hub(folder.path());
    }
    let path = folder.path().join("dump.yaml");
    if std::env::args().any(|argument| argument == "cluster") {
        return tokio::runtime::Runtime::new()?.block_on(measure_cluster(&path));
    }
    let output = folder.path().join("findings");
    for (name, worker, more, findings) in CASES {
        for clusters in [100, 1000] {
            let objects = write_dump(&path, name, worker, more, clusters)?;
            let (seconds, cpu, peak) = measure(&[&path], "json", &output)?;
            assert_eq!(fs::read_to_string(&output)?.lines().count(), findings * clusters);
            let megabytes = path.metadata()?.len() / 1_000_000;
            println!(
                "{name}, {clusters} Clusters, {objects} objects, {megabytes} MB: {seconds:.2} s, {cpu:.2} s of CPU, peak {peak} MiB"
            );
        }
    }
    measure_hub(folder.path())
}

async fn measure_cluster(path: &Path) -> io::Result<()> {
    let env = Env::private_with(Options { crds: false, ..Options::default() }).await;
    let (name, worker, more, _) = CASES[0];
    write_dump(path, name, worker, more, 1)?;
    let one = fs::read_to_string(path)?;
    let one = serde_saphyr::from_str::<Value>(&one).map_err(io::Error::other)?["items"].to_string();
    let of_cluster =
        |number: usize| -> Vec<Value> { serde_json::from_str(&one.replace("\"c0", &format!("\"c{number}"))).unwrap() };
    let mut objects: Vec<_> = (0..CLUSTERS_IN_SERVER).flat_map(of_cluster).collect();
    for object in &mut objects {
        json_patch::merge(object, &json!({"metadata": {"namespace": null, "resourceVersion": null, "uid": null}}));
    }
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mut kinds: BTreeSet<_> =
        objects.iter().map(|object| (text(&object["apiVersion"]), text(&object["kind"]))).collect();
    kinds.extend(
        (kinds.len()..CRDS).map(|number| (format!("group{}.example.com/v1", number / 5), format!("Spare{number}"))),
    );
    let crds: Vec<_> = kinds.iter().map(|(api_version, kind)| open_crd(api_version, kind)).collect();
    env.server.install(crds.iter().collect()).await;
    let count = env.create_all(objects).await.len();

    // A saved dump says which kinds were listed. The first run also fills the server's caches.
    let output = env.dir().join("output");
    measure_command(env.kubewake().args(["doctor", "-A", "--save=saved.json"]), &output)?;
    println!("{}", fs::read_to_string(&output)?.lines().last().unwrap_or_default());
    let saved: Value = serde_json::from_slice(&fs::read(env.dir().join("saved.json"))?)?;
    let lists = saved["items"].as_array().and_then(|items| items.last()?["lists"].as_array()).unwrap();
    let served = lists.iter().filter(|list| list["namespaced"].is_boolean());
    let listed: Vec<_> =
        served.map(|list| format!("{}.{}", text(&list["kind"]), text(&list["group"])).to_lowercase()).collect();
    for _ in 0..3 {
        let (seconds, cpu, peak) = measure_command(env.kubewake().args(["doctor", "-A"]), &output)?;
        println!("{count} objects, {} kinds: doctor {seconds:.1} s, {cpu:.1} s of CPU, peak {peak} MiB", listed.len());
        let mut kubectl = env.tool("kubectl");
        let (seconds, _, peak) =
            measure_command(kubectl.args(["get", "-A", "-o", "json", &listed.join(",")]), &output)?;
        assert!(output.metadata()?.len() > 1000 * count as u64);
        println!("{count} objects, {} kinds: kubectl {seconds:.1} s, peak {peak} MiB", listed.len());
    }
    Ok(())
}

/// It has no subresource, so that an object is created with its status.
fn open_crd(api_version: &str, kind: &str) -> Value {
    let (group, version) = api_version.split_once('/').unwrap();
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}]},
    })
}

fn measure_hub(folder: &Path) -> io::Result<()> {
    let [rules, dump, output] = ["hub.rules.yaml", "hub.json", "findings"].map(|name| folder.join(name));
    fs::write(&rules, HUB_RULES)?;
    // The JSON names all that each root holds up, so its size and its time grow with the square.
    for (format, smaller) in [("text", 300), ("json", 100)] {
        let mut results = Vec::new();
        for count in [smaller, 10 * smaller] {
            write_hub(&dump, count)?;
            let (seconds, _, peak) = measure(&[&dump, Path::new("--rules"), &rules], format, &output)?;
            let is_done = |line: &String| line.starts_with(&format!("{count} findings")) || line.starts_with('{');
            let lines = BufReader::new(File::open(&output)?).lines().map_while(Result::ok).filter(is_done).count();
            assert_eq!(lines, if format == "json" { count } else { 1 });
            println!("{count} roots behind one object, as {format}: {seconds:.2} s, peak {peak} MiB");
            results.push((seconds, f64::from(u32::try_from(peak).unwrap())));
        }
        let [time, memory] = [results[1].0 / results[0].0, results[1].1 / results[0].1];
        println!("ten times the size, as {format}: {time:.1} times the time, {memory:.1} times the memory");
    }
    Ok(())
}

fn write_hub(path: &Path, count: usize) -> io::Result<()> {
    let job = |name: &str, after: &[String]| {
        let metadata = json!({"namespace": "a", "name": name});
        json!({"apiVersion": "example.com/v1", "kind": "Job", "metadata": metadata, "after": after})
    };
    let roots: Vec<_> = (0..count).map(|number| format!("root-{number}")).collect();
    let mut items = vec![job("hub", &roots)];
    items.extend(roots.iter().map(|name| job(name, &[])));
    items.extend((0..count).map(|number| job(&format!("last-{number}"), &["hub".to_owned()])));
    fs::write(path, json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string())
}

fn write_dump(path: &Path, name: &str, worker: &str, more: usize, clusters: usize) -> io::Result<usize> {
    let text = io::read_to_string(GzDecoder::new(File::open(format!("fixtures/dumps/{name}.yaml.gz"))?))?;
    let (head, rest) = text.split_at(text.find("\n- ").unwrap());
    let (items, tail) = rest.split_at(rest.find("\nkind: List").unwrap());
    let is_of_worker = |item: &&str| item.lines().any(|line| line.starts_with("    name: ") && line.ends_with(worker));
    let of_worker: String = items.split("\n- ").filter(is_of_worker).flat_map(|item| ["\n- ", item]).collect();
    let cluster =
        (0..more).fold(items.to_owned(), |all, number| all + &of_worker.replace(worker, &format!("w{number:04}")));
    assert_eq!(cluster.matches("\n  kind: Machine\n").count(), 20);

    let mut out = BufWriter::new(File::create(path)?);
    out.write_all(head.as_bytes())?;
    for number in 0..clusters {
        let own = cluster.replace(": app", &format!(": c{number}")).replace(" uid: ", &format!(" uid: u{number}-"));
        out.write_all(own.as_bytes())?;
    }
    out.write_all(tail.as_bytes())?;
    out.flush().map(|()| clusters * cluster.matches("\n- ").count())
}

fn measure(args: &[&Path], format: &str, output: &Path) -> io::Result<(f64, f64, u64)> {
    measure_command(Command::new(env!("CARGO_BIN_EXE_kubewake")).arg("doctor").args(args).args(["-o", format]), output)
}

/// Seconds, seconds of CPU and the peak in MiB, each as it was at most 5 ms before the end.
fn measure_command(command: &mut Command, output: &Path) -> io::Result<(f64, f64, u64)> {
    command.stdout(File::create(output)?).stderr(Stdio::null());
    let start = Instant::now();
    let mut child = command.spawn()?;
    let mut cpu = 0;
    let mut peak = 0;
    while child.try_wait()?.is_none() {
        let number = |file: &str, after: &str| -> Option<u64> {
            let text = fs::read_to_string(format!("/proc/{}/{file}", child.id())).ok()?;
            text.split_once(after)?.1.split_whitespace().next()?.parse().ok()
        };
        cpu = number("schedstat", "").unwrap_or(cpu);
        peak = number("status", "VmHWM:").unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(5));
    }
    assert!(matches!(child.wait()?.code(), Some(0 | 1)));
    Ok((start.elapsed().as_secs_f64(), Duration::from_nanos(cpu).as_secs_f64(), peak / 1024))
}

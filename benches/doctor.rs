//! `kubewake doctor` on large dumps: `cargo bench --bench doctor`. It needs Linux, and 400 MB for a temporary file.
//!
//! Each dump is a real one, as kubectl printed it, whose Cluster is repeated in one namespace and given 20 Machines.
//! The last case shows growth: many roots hold up one object, for which as many others wait.
//! `cargo bench --bench doctor -- growth` runs that alone.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, BufWriter, Write},
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use flate2::read::GzDecoder;
use serde_json::json;

/// The dump, the end of the name of a worker to repeat, how often to add it, and the findings for each Cluster.
const CASES: [(&str, &str, usize, usize); 2] =
    [("healthy-plain", "472xp", 15, 0), ("control-plane-vm-fails", "89ht8", 17, 1)];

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

/// Seconds, seconds of CPU and the peak in MiB, each as it was at most 5 ms before the end.
fn measure(args: &[&Path], format: &str, output: &Path) -> io::Result<(f64, f64, u64)> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kubewake"));
    command.arg("doctor").args(args).args(["-o", format]).stdout(File::create(output)?).stderr(Stdio::null());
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

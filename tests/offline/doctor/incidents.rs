//! Incidents of many kinds, each of which must be one finding with the right root.

use std::{collections::BTreeMap, fs};

use serde_json::{Value, json};

use super::roots;
use crate::program::{Scratch, json_lines, repository, run};

fn truths() -> BTreeMap<String, Value> {
    serde_json::from_str(&fs::read_to_string(repository("fixtures/incidents/truth.json")).unwrap()).unwrap()
}

fn path(name: &str) -> String {
    format!("fixtures/incidents/{name}.yaml.gz")
}

#[test]
fn each_is_one_finding_that_says_the_cause() {
    let truths = truths();
    assert!(truths.len() > 40);
    for (name, truth) in truths {
        let ran = run(&["doctor", &path(&name), "-o", "json"]);
        let found = roots(&ran);
        assert_eq!(found.len(), truth["roots"].as_object().unwrap().len().min(1), "{name}: {}", ran.out);
        for (root, verdict) in &found {
            assert_eq!(truth["roots"][root], *verdict, "{name}: {}", ran.out);
            let said = format!("{root} {}", json_lines(&ran.out)[0]["detail"]).to_lowercase();
            for word in truth["mentions"].as_array().unwrap() {
                assert!(said.contains(&word.as_str().unwrap().to_lowercase()), "{name}: {said}");
            }
        }
    }
}

#[test]
fn replicas_that_fail_alike_are_one_root_with_the_command_that_shows_why() {
    let ran = run(&["doctor", &path("crash-loop-20"), "-o", "json"]);
    assert_eq!(json_lines(&ran.out)[0]["alike"].as_array().unwrap().len(), 19);
    ran.says(1, &["exit code 1 (Error), and has restarted 6 times", "-n crash-loop-20 -c app --previous"]);
}

#[test]
fn many_at_once_are_listed_on_one_screen_with_a_dead_node_above_a_missing_object() {
    let names = truths().into_iter().filter(|(name, truth)| {
        // These would change what the others mean.
        let clashes =
            ["scheduler-down", "pdb", "operator-zero", "public-gateway-no-load-balancer"].contains(&name.as_str());
        !clashes && !name.starts_with("upstream") && !truth["roots"].as_object().unwrap().is_empty()
    });
    let paths: Vec<_> = names.map(|(name, _)| path(&name)).collect();
    // Later dumps have the Node after it has recovered.
    let ready = json!({"type": "Ready", "status": "Unknown"});
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node-c", "resourceVersion": "999999"}, "status": {"conditions": [ready]}});
    let scratch = Scratch::new();
    let node = scratch.file("node.json", node.to_string());
    let ran = run(&["doctor", &node].into_iter().chain(paths.iter().map(String::as_str)).collect::<Vec<_>>());
    let table: Vec<_> = ran.says(1, &[]).out.lines().take_while(|line| !line.is_empty()).collect();
    assert!(
        table[0].starts_with("VERDICT") && table.len() == 1 + paths.len(),
        "{} incidents:\n{}",
        paths.len(),
        table.join("\n")
    );
    assert!(table.iter().all(|line| line.chars().count() <= 120), "{}", ran.out);
    let row = |root: &str| table.iter().position(|line| line.contains(root)).unwrap();
    assert!(row("Node/node-c") < row("Secret/flux-health"));
}

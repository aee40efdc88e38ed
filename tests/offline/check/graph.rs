//! `kubewake graph`.

use super::*;

#[test]
fn graph_draws_each_hop_and_keeps_text_as_text() {
    let scratch = Scratch::new();
    scratch.file("move.yaml", MOVE);
    let drawn = r#"flowchart LR
    n1["Cluster<br>cluster.x-k8s.io"]
    n2{{"wake-vsphere-machines"}}
    n1 -->|"capi.clusterUnpausedAndInfrastructureReady()"| n2
    n3["Machine<br>cluster.x-k8s.io"]
    n2 -->|"lookup with metadata.labels#91;#34;cluster.x-k8s.io/cluster-name#34;#93; == object.metadata.name"| n3
    n4["VSphereMachine<br>infrastructure.cluster.x-k8s.io"]
    n3 -->|"ref from object.spec.infrastructureRef"| n4
    classDef woken stroke-width:3px
    class n4 woken
"#;
    assert_eq!(scratch.run(&["graph", "move.yaml"]), (0, drawn.to_owned()));

    let map = json!([{"union": [[], [{"owner": {"kind": "Node"}}, {"where": "deleting()"}]]}]);
    scratch.file(
        "odd.yaml",
        json!({"version": 1, "rules": [{"name": "\"}} <b>`", "watch": "Pod", "map": map}]}).to_string(),
    );
    let (_, odd) = scratch.run(&["graph", "odd.yaml"]);
    for line in [
        r##"n2{{"#34;#125;#125; #60;b#62;#96;"}}"##,
        r#"n2 -->|"itself"| n4"#,
        r#"n3 -->|"where deleting()"| n5"#,
        "class n4,n5 woken",
    ] {
        assert!(odd.contains(line), "{odd}");
    }
}

#[test]
fn a_wait_is_drawn_from_the_waiter_to_each_need() {
    let scratch = Scratch::new();
    let wait = "
version: 1
clusters: {far: {of: Node, kubeconfig: {secret: object.metadata.name}}}
waits:
  - name: w
    waiter: Pod
    while: deleting()
    needs:
      - {name: own, any: object.status.done}
      - {name: gone, of: [{owner: {kind: Node}}, {enter: far}, {lookup: {kind: Pod}}, {where: deleting()}], none: true}";
    let drawn = r#"flowchart LR
    n1["Pod"]
    n2{{"w"}}
    n1 -->|"while deleting()"| n2
    n3(["own<br>any object.status.done"])
    n2 -.-> n3
    n4["Node"]
    n2 -.->|"owner"| n4
    n5["Pod<br>in far"]
    n4 -.->|"enter far<br>lookup"| n5
    n6(["gone<br>none true"])
    n5 -.->|"where deleting()"| n6
    classDef woken stroke-width:3px
    class n1 woken
"#;
    assert_eq!(scratch.run(&["graph", &scratch.file("wait.yaml", wait)]), (0, drawn.to_owned()));
}

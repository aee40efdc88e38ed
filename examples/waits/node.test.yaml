version: 1
rules: node.rules.yaml
tests:
  - name: only the Node in its own cluster wakes a Machine
    given:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Cluster
        metadata: {namespace: fleet, name: prod}
        status: {conditions: [{type: ControlPlaneInitialized, status: "True"}]}
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Machine
        metadata: {namespace: fleet, name: worker}
        spec: {clusterName: prod, providerID: "vsphere://1"}
    steps:
      - create: &node {apiVersion: v1, kind: Node, metadata: {name: worker}, spec: {providerID: "vsphere://1"}}
        expect: []
      - {in: Cluster/fleet/prod, create: *node, expect: [Machine/fleet/worker]}

version: 1
rules: move.rules.yaml
tests:
  - name: machines are woken on unpause and again on ready
    given:
      - &cluster
        apiVersion: cluster.x-k8s.io/v1beta2
        kind: Cluster
        metadata: {namespace: fleet, name: prod}
        spec: {paused: true}
      - &machine
        apiVersion: cluster.x-k8s.io/v1beta2
        kind: Machine
        metadata: {namespace: fleet, name: prod-cp0, labels: {cluster.x-k8s.io/cluster-name: prod}}
        spec: {infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: VSphereMachine, name: prod-vm0}}
    steps:
      - patch: Cluster/fleet/prod
        with: {spec: {paused: null}}
        expect: [VSphereMachine/fleet/prod-vm0]
      - patch: Cluster/fleet/prod
        with: {status: {phase: Provisioning}}
        expect: []
      - patch: Cluster/fleet/prod
        with: {status: {initialization: {infrastructureProvisioned: true}}}
        expect: [VSphereMachine/fleet/prod-vm0]

  - name: the same rule serves v1beta1
    given:
      - {apiVersion: cluster.x-k8s.io/v1beta1, kind: Cluster, metadata: {namespace: fleet, name: prod}, spec: {paused: true}}
      - apiVersion: cluster.x-k8s.io/v1beta1
        kind: Machine
        metadata: {namespace: fleet, name: prod-cp0, labels: {cluster.x-k8s.io/cluster-name: prod}}
        spec: {infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: VSphereMachine, name: prod-vm0}}
    steps:
      - {patch: Cluster/fleet/prod, with: {spec: {paused: false}}, expect: [VSphereMachine/fleet/prod-vm0]}
      - {patch: Cluster/fleet/prod, with: {status: {infrastructureReady: true}}, expect: [VSphereMachine/fleet/prod-vm0]}

  - name: an unpause that happened while the watch was broken is not lost
    given: [*cluster, *machine]
    steps:
      - relist: Cluster
        items: [{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: fleet, name: prod}}]
        expect: [VSphereMachine/fleet/prod-vm0]

  - name: a Machine whose event arrives after the unpause still counts
    given: [*cluster]
    lagging: [Machine]
    steps:
      - {patch: Cluster/fleet/prod, with: {spec: {paused: null}}, expect: []}
      - {create: *machine, expect: [VSphereMachine/fleet/prod-vm0]}

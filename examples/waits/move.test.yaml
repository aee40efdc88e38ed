version: 1
rules: move.rules.yaml
tests:
  - name: the unpause is not enough, the infrastructure is, and a provisioned machine is left alone
    given:
      - {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: fleet, name: prod}, spec: {paused: true}}
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Machine
        metadata: {namespace: fleet, name: worker}
        spec: {clusterName: prod, bootstrap: {dataSecretName: worker}}
      - apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
        kind: VSphereMachine
        metadata:
          namespace: fleet
          name: vm
          ownerReferences: [{apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine, name: worker}]
    steps:
      - patch: Cluster/fleet/prod
        with: {spec: {paused: null}}
        expect: []
        blocked: {VSphereMachine/fleet/vm: [cluster-infrastructure]}
      - patch: Cluster/fleet/prod
        with: {status: {initialization: {infrastructureProvisioned: true}}}
        expect: [VSphereMachine/fleet/vm]
      - {patch: VSphereMachine/fleet/vm, with: {status: {initialization: {provisioned: true}}}, expect: []}
      - {patch: Cluster/fleet/prod, with: {spec: {paused: true}}, expect: []}
      - {patch: Cluster/fleet/prod, with: {spec: {paused: null}}, expect: []}

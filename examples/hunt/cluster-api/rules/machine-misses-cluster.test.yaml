version: 1
rules: machine-misses-cluster.rules.yaml
tests:
- name: a change in spec.paused of the Cluster wakes the Machine
  given:
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: Machine
    metadata:
      name: first
      namespace: test
      uid: machine-first
    spec:
      clusterName: app
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: Cluster
    metadata:
      name: app
      namespace: test
      uid: cluster-app
  steps:
  - patch: Cluster.cluster.x-k8s.io/test/app
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
  - patch: Cluster.cluster.x-k8s.io/test/app
    with:
      spec:
        paused: true
    expect:
    - Machine.cluster.x-k8s.io/test/first

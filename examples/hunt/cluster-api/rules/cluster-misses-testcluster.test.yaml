version: 1
rules: cluster-misses-testcluster.rules.yaml
tests:
- name: >-
    a change in metadata.labels["topology.cluster.x-k8s.io/owned"] of the
    TestCluster wakes the Cluster
  given:
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: Cluster
    metadata:
      name: app
      namespace: test
      uid: cluster-app
  - apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: TestCluster
    metadata:
      labels:
        topology.cluster.x-k8s.io/owned: old
      name: app-2mvdg
      namespace: test
      ownerReferences:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Cluster
        name: app
        uid: cluster-app
      uid: testcluster-app-2mvdg
  steps:
  - patch: TestCluster.infrastructure.cluster.x-k8s.io/test/app-2mvdg
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
  - patch: TestCluster.infrastructure.cluster.x-k8s.io/test/app-2mvdg
    with:
      metadata:
        labels:
          topology.cluster.x-k8s.io/owned: null
    expect:
    - Cluster.cluster.x-k8s.io/test/app

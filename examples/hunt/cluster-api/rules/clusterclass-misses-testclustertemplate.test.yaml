version: 1
rules: clusterclass-misses-testclustertemplate.rules.yaml
tests:
- name: deleting the TestClusterTemplate wakes the ClusterClass
  given:
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: ClusterClass
    metadata:
      name: small
      namespace: test
      uid: clusterclass-small
  - apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: TestClusterTemplate
    metadata:
      name: network
      namespace: test
      ownerReferences:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: ClusterClass
        name: small
        uid: clusterclass-small
      uid: testclustertemplate-network
  steps:
  - patch: TestClusterTemplate.infrastructure.cluster.x-k8s.io/test/network
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
  - delete: TestClusterTemplate.infrastructure.cluster.x-k8s.io/test/network
    expect:
    - ClusterClass.cluster.x-k8s.io/test/small
- name: >-
    a change in metadata.ownerReferences of the TestClusterTemplate wakes the
    ClusterClass
  given:
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: ClusterClass
    metadata:
      name: small
      namespace: test
      uid: clusterclass-small
  - apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: TestClusterTemplate
    metadata:
      name: network
      namespace: test
      ownerReferences:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: ClusterClass
        name: small
        uid: clusterclass-small
      uid: testclustertemplate-network
  steps:
  - patch: TestClusterTemplate.infrastructure.cluster.x-k8s.io/test/network
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
  - patch: TestClusterTemplate.infrastructure.cluster.x-k8s.io/test/network
    with:
      metadata:
        ownerReferences: null
    expect:
    - ClusterClass.cluster.x-k8s.io/test/small

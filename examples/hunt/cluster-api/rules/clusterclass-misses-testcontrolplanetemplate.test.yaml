version: 1
rules: clusterclass-misses-testcontrolplanetemplate.rules.yaml
tests:
- name: deleting the TestControlPlaneTemplate wakes the ClusterClass
  given:
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: ClusterClass
    metadata:
      name: small
      namespace: test
      uid: clusterclass-small
  - apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: TestControlPlaneTemplate
    metadata:
      name: control-plane
      namespace: test
      ownerReferences:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: ClusterClass
        name: small
        uid: clusterclass-small
      uid: testcontrolplanetemplate-control-plane
  steps:
  - patch: TestControlPlaneTemplate.infrastructure.cluster.x-k8s.io/test/control-plane
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
  - delete: TestControlPlaneTemplate.infrastructure.cluster.x-k8s.io/test/control-plane
    expect:
    - ClusterClass.cluster.x-k8s.io/test/small
- name: >-
    a change in metadata.ownerReferences of the TestControlPlaneTemplate wakes the
    ClusterClass
  given:
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: ClusterClass
    metadata:
      name: small
      namespace: test
      uid: clusterclass-small
  - apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: TestControlPlaneTemplate
    metadata:
      name: control-plane
      namespace: test
      ownerReferences:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: ClusterClass
        name: small
        uid: clusterclass-small
      uid: testcontrolplanetemplate-control-plane
  steps:
  - patch: TestControlPlaneTemplate.infrastructure.cluster.x-k8s.io/test/control-plane
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
  - patch: TestControlPlaneTemplate.infrastructure.cluster.x-k8s.io/test/control-plane
    with:
      metadata:
        ownerReferences: null
    expect:
    - ClusterClass.cluster.x-k8s.io/test/small

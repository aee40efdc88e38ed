version: 1
rules: clusterclass-misses-testmachinetemplate.rules.yaml
tests:
- name: deleting the TestMachineTemplate wakes the ClusterClass
  given:
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: ClusterClass
    metadata:
      name: small
      namespace: test
      uid: clusterclass-small
  - apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: TestMachineTemplate
    metadata:
      name: hosts
      namespace: test
      ownerReferences:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: ClusterClass
        name: small
        uid: clusterclass-small
      uid: testmachinetemplate-hosts
  steps:
  - patch: TestMachineTemplate.infrastructure.cluster.x-k8s.io/test/hosts
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
  - delete: TestMachineTemplate.infrastructure.cluster.x-k8s.io/test/hosts
    expect:
    - ClusterClass.cluster.x-k8s.io/test/small
- name: >-
    a change in metadata.ownerReferences of the TestMachineTemplate wakes the
    ClusterClass
  given:
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: ClusterClass
    metadata:
      name: small
      namespace: test
      uid: clusterclass-small
  - apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: TestMachineTemplate
    metadata:
      name: hosts
      namespace: test
      ownerReferences:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: ClusterClass
        name: small
        uid: clusterclass-small
      uid: testmachinetemplate-hosts
  steps:
  - patch: TestMachineTemplate.infrastructure.cluster.x-k8s.io/test/hosts
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
  - patch: TestMachineTemplate.infrastructure.cluster.x-k8s.io/test/hosts
    with:
      metadata:
        ownerReferences: null
    expect:
    - ClusterClass.cluster.x-k8s.io/test/small

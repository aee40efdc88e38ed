version: 1
rules: cluster-misses-testmachinetemplate-2.rules.yaml
tests:
- name: a change in spec.template.spec.cpus of the TestMachineTemplate wakes the Cluster
  given:
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: Cluster
    metadata:
      name: app
      namespace: test
      uid: cluster-app
    spec:
      topology:
        classRef:
          name: small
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
    spec:
      template:
        spec:
          cpus: 3
  steps:
  - patch: TestMachineTemplate.infrastructure.cluster.x-k8s.io/test/hosts
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
  - patch: TestMachineTemplate.infrastructure.cluster.x-k8s.io/test/hosts
    with:
      spec:
        template:
          spec:
            cpus: 2
    expect:
    - Cluster.cluster.x-k8s.io/test/app
- name: >-
    a change in metadata.labels["kubewake/added"] of the TestMachineTemplate wakes
    the Cluster
  given:
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: Cluster
    metadata:
      name: app
      namespace: test
      uid: cluster-app
    spec:
      topology:
        classRef:
          name: small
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
        labels:
          kubewake/added: new
    expect:
    - Cluster.cluster.x-k8s.io/test/app

version: 1
rules: cluster-misses-testmachinetemplate.rules.yaml
tests:
- name: deleting the TestMachineTemplate wakes the Cluster
  given:
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: Cluster
    metadata:
      name: app
      namespace: test
      uid: cluster-app
  - apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: TestMachineTemplate
    metadata:
      name: app-dr5j2
      namespace: test
      ownerReferences:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Cluster
        name: app
        uid: cluster-app
      uid: testmachinetemplate-app-dr5j2
  steps:
  - patch: TestMachineTemplate.infrastructure.cluster.x-k8s.io/test/app-dr5j2
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
  - delete: TestMachineTemplate.infrastructure.cluster.x-k8s.io/test/app-dr5j2
    expect:
    - Cluster.cluster.x-k8s.io/test/app
- name: >-
    a change in metadata.ownerReferences of the TestMachineTemplate wakes the
    Cluster
  given:
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: Cluster
    metadata:
      name: app
      namespace: test
      uid: cluster-app
  - apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: TestMachineTemplate
    metadata:
      name: app-kr54w
      namespace: test
      ownerReferences:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Cluster
        name: app
        uid: cluster-app
      uid: testmachinetemplate-app-kr54w
  steps:
  - patch: TestMachineTemplate.infrastructure.cluster.x-k8s.io/test/app-kr54w
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
  - patch: TestMachineTemplate.infrastructure.cluster.x-k8s.io/test/app-kr54w
    with:
      metadata:
        ownerReferences: null
    expect:
    - Cluster.cluster.x-k8s.io/test/app
- name: >-
    a change in metadata.labels["cluster.x-k8s.io/cluster-name"] of the
    TestMachineTemplate wakes the Cluster
  given:
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: Cluster
    metadata:
      name: app
      namespace: test
      uid: cluster-app
  - apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: TestMachineTemplate
    metadata:
      labels:
        cluster.x-k8s.io/cluster-name: old
      name: app-dqm4c
      namespace: test
      ownerReferences:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Cluster
        name: app
        uid: cluster-app
      uid: testmachinetemplate-app-dqm4c
  steps:
  - patch: TestMachineTemplate.infrastructure.cluster.x-k8s.io/test/app-dqm4c
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
  - patch: TestMachineTemplate.infrastructure.cluster.x-k8s.io/test/app-dqm4c
    with:
      metadata:
        labels:
          cluster.x-k8s.io/cluster-name: null
    expect:
    - Cluster.cluster.x-k8s.io/test/app
- name: >-
    a change in metadata.labels["topology.cluster.x-k8s.io/owned"] of the
    TestMachineTemplate wakes the Cluster
  given:
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: Cluster
    metadata:
      name: app
      namespace: test
      uid: cluster-app
  - apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: TestMachineTemplate
    metadata:
      labels:
        topology.cluster.x-k8s.io/owned: old
      name: app-ffm88
      namespace: test
      ownerReferences:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Cluster
        name: app
        uid: cluster-app
      uid: testmachinetemplate-app-ffm88
  steps:
  - patch: TestMachineTemplate.infrastructure.cluster.x-k8s.io/test/app-ffm88
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
  - patch: TestMachineTemplate.infrastructure.cluster.x-k8s.io/test/app-ffm88
    with:
      metadata:
        labels:
          topology.cluster.x-k8s.io/owned: null
    expect:
    - Cluster.cluster.x-k8s.io/test/app
- name: a change in spec.template.spec.cpus of the TestMachineTemplate wakes the Cluster
  given:
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: Cluster
    metadata:
      name: app
      namespace: test
      uid: cluster-app
  - apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: TestMachineTemplate
    metadata:
      name: app-f26dv
      namespace: test
      ownerReferences:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Cluster
        name: app
        uid: cluster-app
      uid: testmachinetemplate-app-f26dv
    spec:
      template:
        spec:
          cpus: 2
  steps:
  - patch: TestMachineTemplate.infrastructure.cluster.x-k8s.io/test/app-f26dv
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
  - patch: TestMachineTemplate.infrastructure.cluster.x-k8s.io/test/app-f26dv
    with:
      spec:
        template:
          spec:
            cpus: 3
    expect:
    - Cluster.cluster.x-k8s.io/test/app

version: 1
rules: kubeadmcontrolplane-misses-testmachinetemplate.rules.yaml
tests:
- name: >-
    a change in metadata.ownerReferences of the TestMachineTemplate wakes the
    KubeadmControlPlane
  given:
  - apiVersion: controlplane.cluster.x-k8s.io/v1beta2
    kind: KubeadmControlPlane
    metadata:
      name: app
      namespace: test
      uid: kubeadmcontrolplane-app
    spec:
      machineTemplate:
        spec:
          infrastructureRef:
            apiGroup: infrastructure.cluster.x-k8s.io
            kind: TestMachineTemplate
            name: hosts
  - apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: TestMachineTemplate
    metadata:
      name: hosts
      namespace: test
      ownerReferences:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Cluster
        name: app
        uid: cluster-app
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
    - KubeadmControlPlane.controlplane.cluster.x-k8s.io/test/app

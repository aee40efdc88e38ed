version: 1
rules: kubeadmcontrolplane-misses-secret.rules.yaml
tests:
- name: deleting the Secret wakes the KubeadmControlPlane
  given:
  - apiVersion: controlplane.cluster.x-k8s.io/v1beta2
    kind: KubeadmControlPlane
    metadata:
      name: app
      namespace: test
      uid: kubeadmcontrolplane-app
  - apiVersion: v1
    kind: Secret
    metadata:
      name: app-kubeconfig
      namespace: test
      ownerReferences:
      - apiVersion: controlplane.cluster.x-k8s.io/v1beta2
        kind: KubeadmControlPlane
        name: app
        uid: kubeadmcontrolplane-app
      uid: secret-app-kubeconfig
  steps:
  - patch: Secret/test/app-kubeconfig
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
  - delete: Secret/test/app-kubeconfig
    expect:
    - KubeadmControlPlane.controlplane.cluster.x-k8s.io/test/app
- name: a change in metadata.ownerReferences of the Secret wakes the KubeadmControlPlane
  given:
  - apiVersion: controlplane.cluster.x-k8s.io/v1beta2
    kind: KubeadmControlPlane
    metadata:
      name: app
      namespace: test
      uid: kubeadmcontrolplane-app
  - apiVersion: v1
    kind: Secret
    metadata:
      name: app-kubeconfig
      namespace: test
      ownerReferences:
      - apiVersion: controlplane.cluster.x-k8s.io/v1beta2
        kind: KubeadmControlPlane
        name: app
        uid: kubeadmcontrolplane-app
      uid: secret-app-kubeconfig
  steps:
  - patch: Secret/test/app-kubeconfig
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
  - patch: Secret/test/app-kubeconfig
    with:
      metadata:
        ownerReferences: null
    expect:
    - KubeadmControlPlane.controlplane.cluster.x-k8s.io/test/app
- name: >-
    a change in metadata.labels["cluster.x-k8s.io/cluster-name"] of the Secret
    wakes the KubeadmControlPlane
  given:
  - apiVersion: controlplane.cluster.x-k8s.io/v1beta2
    kind: KubeadmControlPlane
    metadata:
      name: app
      namespace: test
      uid: kubeadmcontrolplane-app
  - apiVersion: v1
    kind: Secret
    metadata:
      labels:
        cluster.x-k8s.io/cluster-name: old
      name: app-kubeconfig
      namespace: test
      ownerReferences:
      - apiVersion: controlplane.cluster.x-k8s.io/v1beta2
        kind: KubeadmControlPlane
        name: app
        uid: kubeadmcontrolplane-app
      uid: secret-app-kubeconfig
  steps:
  - patch: Secret/test/app-kubeconfig
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
  - patch: Secret/test/app-kubeconfig
    with:
      metadata:
        labels:
          cluster.x-k8s.io/cluster-name: null
    expect:
    - KubeadmControlPlane.controlplane.cluster.x-k8s.io/test/app

version: 1
rules: kubeadmcontrolplane-misses-secret-2.rules.yaml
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
      name: app-apiserver-etcd-client
      namespace: test
      ownerReferences:
      - apiVersion: controlplane.cluster.x-k8s.io/v1beta2
        kind: KubeadmControlPlane
        name: app
        uid: kubeadmcontrolplane-app
      uid: secret-app-apiserver-etcd-client
  steps:
  - patch: Secret/test/app-apiserver-etcd-client
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
  - delete: Secret/test/app-apiserver-etcd-client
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
      name: app-apiserver-etcd-client
      namespace: test
      ownerReferences:
      - apiVersion: controlplane.cluster.x-k8s.io/v1beta2
        kind: KubeadmControlPlane
        name: app
        uid: kubeadmcontrolplane-app
      uid: secret-app-apiserver-etcd-client
  steps:
  - patch: Secret/test/app-apiserver-etcd-client
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
  - patch: Secret/test/app-apiserver-etcd-client
    with:
      metadata:
        ownerReferences: null
    expect:
    - KubeadmControlPlane.controlplane.cluster.x-k8s.io/test/app

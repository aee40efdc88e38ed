version: 1
rules: kubeadmconfig-misses-secret.rules.yaml
tests:
- name: a change in metadata.ownerReferences of the Secret wakes the KubeadmConfig
  given:
  - apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
    kind: KubeadmConfig
    metadata:
      name: app-zgpw2
      namespace: test
      uid: kubeadmconfig-app-zgpw2
  - apiVersion: v1
    kind: Secret
    metadata:
      name: app-zgpw2
      namespace: test
      ownerReferences:
      - apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
        kind: KubeadmConfig
        name: app-zgpw2
        uid: kubeadmconfig-app-zgpw2
      uid: secret-app-zgpw2
  steps:
  - patch: Secret/test/app-zgpw2
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
  - patch: Secret/test/app-zgpw2
    with:
      metadata:
        ownerReferences: null
    expect:
    - KubeadmConfig.bootstrap.cluster.x-k8s.io/test/app-zgpw2

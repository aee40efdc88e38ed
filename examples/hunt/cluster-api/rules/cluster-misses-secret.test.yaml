version: 1
rules: cluster-misses-secret.rules.yaml
tests:
- name: deleting the Secret wakes the Cluster
  given:
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: Cluster
    metadata:
      name: app
      namespace: test
      uid: cluster-app
  - apiVersion: v1
    kind: Secret
    metadata:
      labels:
        cluster.x-k8s.io/cluster-name: app
      name: app-kubeconfig
      namespace: test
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
    - Cluster.cluster.x-k8s.io/test/app

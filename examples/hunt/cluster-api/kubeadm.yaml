# A Cluster with kubeadm's control plane. It needs a provider for the TestMachine that the control plane makes.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: TestCluster
metadata: {name: app}
spec:
  controlPlaneEndpoint: {host: localhost, port: 6443}
status:
  initialization: {provisioned: true}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: TestMachineTemplate
metadata: {name: hosts}
spec:
  template:
    spec: {}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata: {name: app}
spec:
  version: v1.34.3
  machineTemplate:
    metadata:
      # Otherwise the manager would ask the API server's Pod for its certificate.
      annotations: {machine.cluster.x-k8s.io/certificates-expiry: "2099-01-01T00:00:00Z"}
    spec:
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: TestMachineTemplate, name: hosts}
  kubeadmConfigSpec:
    clusterConfiguration:
      # With an external etcd the manager does not try to reach one.
      etcd:
        external: {endpoints: ["https://127.0.0.1:2379"], caFile: /ca, certFile: /crt, keyFile: /key}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: app}
spec:
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: TestCluster, name: app}
  controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: KubeadmControlPlane, name: app}

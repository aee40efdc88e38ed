# A Cluster with one control plane Machine that no control plane provider owns. The statuses stand in for a provider.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: TestCluster
metadata: {name: app}
spec:
  controlPlaneEndpoint: {host: localhost, port: 6443}
status:
  initialization: {provisioned: true}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: app}
spec:
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: TestCluster, name: app}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: TestMachine
metadata: {name: host}
spec: {providerID: "test://host"}
status:
  initialization: {provisioned: true}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata:
  name: first
  labels: {cluster.x-k8s.io/control-plane: ""}
spec:
  clusterName: app
  bootstrap: {dataSecretName: first}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: TestMachine, name: host}

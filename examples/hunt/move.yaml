# One machine of a vSphere provider. The statuses stand in for Cluster API's own controllers, which need not run.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: prod}
spec:
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: VSphereCluster, name: prod}
status:
  initialization: {infrastructureProvisioned: true}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata:
  name: worker
  labels: {cluster.x-k8s.io/cluster-name: prod}
spec:
  clusterName: prod
  bootstrap: {dataSecretName: worker}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: VSphereMachine, name: vm}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: VSphereMachine
metadata:
  name: vm
  labels: {cluster.x-k8s.io/cluster-name: prod}
  ownerReferences:
    - {apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine, name: worker}
spec:
  template: ubuntu
  network:
    devices: [{networkName: lan, dhcp4: true}]

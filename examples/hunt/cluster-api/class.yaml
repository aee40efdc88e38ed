# A Cluster that is built from a ClusterClass. No provider need run.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: TestClusterTemplate
metadata: {name: network}
spec:
  template:
    spec: {}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: TestControlPlaneTemplate
metadata: {name: control-plane}
spec:
  template:
    spec: {}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: TestMachineTemplate
metadata: {name: hosts}
spec:
  template:
    spec: {cpus: 2}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata: {name: small}
spec:
  infrastructure:
    templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: TestClusterTemplate, name: network}
  controlPlane:
    templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: TestControlPlaneTemplate, name: control-plane}
    machineInfrastructure:
      templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: TestMachineTemplate, name: hosts}
    healthCheck:
      checks: {nodeStartupTimeoutSeconds: 600}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: app}
spec:
  topology:
    classRef: {name: small}
    version: v1.34.3

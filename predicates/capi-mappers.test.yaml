version: 1
rules:
  - name: cluster-objects
    watch: Cluster.cluster.x-k8s.io
    map: [{use: capi.clusterToObjects, with: {kind: MachineDeployment.cluster.x-k8s.io}}]
  - name: cluster-infra-machines
    watch: Cluster.cluster.x-k8s.io
    map: [{use: capi.clusterToInfraMachines, with: {kind: VSphereMachine.infrastructure.cluster.x-k8s.io}}]
  - name: cluster-infra-cluster
    watch: Cluster.cluster.x-k8s.io
    map: [{use: capi.clusterToInfraCluster, with: {kind: VSphereCluster.infrastructure.cluster.x-k8s.io}}]
  - name: machine-infra-machine
    watch: Machine.cluster.x-k8s.io
    map: [{use: capi.machineToInfraMachine, with: {kind: VSphereMachine.infrastructure.cluster.x-k8s.io}}]
  - name: deployment-objects
    watch: MachineDeployment.cluster.x-k8s.io
    map: [{use: capi.machineDeploymentToObjects, with: {kind: Machine.cluster.x-k8s.io}}]
  - name: set-objects
    watch: MachineSet.cluster.x-k8s.io
    map: [{use: capi.machineSetToObjects, with: {kind: Machine.cluster.x-k8s.io}}]
  - name: pool-objects
    watch: MachinePool.cluster.x-k8s.io
    map: [{use: capi.machinePoolToObjects, with: {kind: Machine.cluster.x-k8s.io}}]
  - name: pool-infra-pool
    watch: MachinePool.cluster.x-k8s.io
    map: [{use: capi.machinePoolToInfraMachinePool, with: {kind: AzureMachinePool.infrastructure.cluster.x-k8s.io}}]
  - name: infra-cluster-objects
    watch: VSphereCluster.infrastructure.cluster.x-k8s.io
    map: [{use: capi.infraClusterToObjects, with: {kind: MachineDeployment.cluster.x-k8s.io}}]
  - name: infra-cluster-infra-machines
    watch: VSphereCluster.infrastructure.cluster.x-k8s.io
    map: [{use: capi.infraClusterToInfraMachines, with: {kind: VSphereMachine.infrastructure.cluster.x-k8s.io}}]
tests:
  - name: v1beta1 from a Cluster and its infrastructure cluster
    given:
      - apiVersion: cluster.x-k8s.io/v1beta1
        kind: Cluster
        metadata: {namespace: a, name: c}
        spec: {infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: VSphereCluster, name: infra}}
      - apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
        kind: VSphereCluster
        metadata:
          namespace: a
          name: infra
          ownerReferences: [{apiVersion: cluster.x-k8s.io/v1beta1, kind: Cluster, name: c, uid: "1"}]
      - apiVersion: cluster.x-k8s.io/v1beta1
        kind: MachineDeployment
        metadata: {namespace: a, name: ours, labels: {cluster.x-k8s.io/cluster-name: c}}
      - apiVersion: cluster.x-k8s.io/v1beta1
        kind: MachineDeployment
        metadata: {namespace: a, name: theirs, labels: {cluster.x-k8s.io/cluster-name: d}}
      - apiVersion: cluster.x-k8s.io/v1beta1
        kind: Machine
        metadata: {namespace: a, name: m, labels: {cluster.x-k8s.io/cluster-name: c}}
        spec: {infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: VSphereMachine, name: vm}}
      - apiVersion: cluster.x-k8s.io/v1beta1
        kind: Machine
        metadata: {namespace: a, name: azure, labels: {cluster.x-k8s.io/cluster-name: c}}
        spec: {infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: AzureMachine, name: azure}}
      - apiVersion: cluster.x-k8s.io/v1beta1
        kind: Machine
        metadata: {namespace: b, name: m, labels: {cluster.x-k8s.io/cluster-name: c}}
        spec: {infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: VSphereMachine, name: namesake}}
    steps:
      - patch: Cluster/a/c
        with: {status: {phase: Running}}
        expect: [MachineDeployment/a/ours, VSphereMachine/a/vm, VSphereCluster/a/infra]
      - patch: VSphereCluster/a/infra
        with: {metadata: {annotations: {cluster.x-k8s.io/managed-by: ''}}}
        expect: [MachineDeployment/a/ours, VSphereMachine/a/vm]
      - patch: Cluster/a/c
        with: {status: {phase: Deleting}}
        expect: [MachineDeployment/a/ours, VSphereMachine/a/vm]
      - patch: Machine/a/m
        with: {status: {phase: Running}}
        expect: [VSphereMachine/a/vm]
      - patch: Machine/a/azure
        with: {status: {phase: Running}}
        expect: []

  - name: v1beta1 from groups of machines, whose long names are hashed in labels
    given:
      - apiVersion: cluster.x-k8s.io/v1beta1
        kind: MachineDeployment
        metadata: {namespace: a, name: workers}
      - apiVersion: cluster.x-k8s.io/v1beta1
        kind: MachineSet
        metadata: {namespace: a, name: workers}
      - apiVersion: cluster.x-k8s.io/v1beta1
        kind: MachineSet
        metadata: {namespace: a, name: workers-with-a-name-that-is-longer-than-a-label-value-is-allowed-to-be}
      - apiVersion: cluster.x-k8s.io/v1beta1
        kind: MachinePool
        metadata: {namespace: a, name: workers}
        spec: {template: {spec: {infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: AzureMachinePool, name: scale-set}}}}
      - apiVersion: cluster.x-k8s.io/v1beta1
        kind: MachinePool
        metadata: {namespace: a, name: workers-with-a-name-that-is-longer-than-a-label-value-is-allowed-to-be}
      - apiVersion: cluster.x-k8s.io/v1beta1
        kind: Machine
        metadata: {namespace: a, name: deployed, labels: {cluster.x-k8s.io/deployment-name: workers}}
      - apiVersion: cluster.x-k8s.io/v1beta1
        kind: Machine
        metadata: {namespace: a, name: in-set, labels: {cluster.x-k8s.io/set-name: workers}}
      - apiVersion: cluster.x-k8s.io/v1beta1
        kind: Machine
        metadata: {namespace: a, name: in-long-set, labels: {cluster.x-k8s.io/set-name: hash_Z8o3LQ_z}}
      - apiVersion: cluster.x-k8s.io/v1beta1
        kind: Machine
        metadata: {namespace: a, name: pooled, labels: {cluster.x-k8s.io/pool-name: workers}}
      - apiVersion: cluster.x-k8s.io/v1beta1
        kind: Machine
        metadata: {namespace: a, name: in-long-pool, labels: {cluster.x-k8s.io/pool-name: hash_Z8o3LQ_z}}
    steps:
      - patch: MachineDeployment/a/workers
        with: {status: {phase: Running}}
        expect: [Machine/a/deployed]
      - patch: MachineSet/a/workers
        with: {status: {phase: Running}}
        expect: [Machine/a/in-set]
      - patch: MachineSet/a/workers-with-a-name-that-is-longer-than-a-label-value-is-allowed-to-be
        with: {status: {phase: Running}}
        expect: [Machine/a/in-long-set]
      - patch: MachinePool/a/workers
        with: {status: {phase: Running}}
        expect: [Machine/a/pooled, AzureMachinePool/a/scale-set]
      - patch: MachinePool/a/workers-with-a-name-that-is-longer-than-a-label-value-is-allowed-to-be
        with: {status: {phase: Running}}
        expect: [Machine/a/in-long-pool]

  - name: v1beta2 from a Cluster and its infrastructure cluster
    given:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Cluster
        metadata: {namespace: a, name: c}
        spec: {infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: VSphereCluster, name: infra}}
      - apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
        kind: VSphereCluster
        metadata:
          namespace: a
          name: infra
          ownerReferences: [{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, name: c, uid: "1"}]
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: MachineDeployment
        metadata: {namespace: a, name: ours, labels: {cluster.x-k8s.io/cluster-name: c}}
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: MachineDeployment
        metadata: {namespace: a, name: theirs, labels: {cluster.x-k8s.io/cluster-name: d}}
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Machine
        metadata: {namespace: a, name: m, labels: {cluster.x-k8s.io/cluster-name: c}}
        spec: {infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: VSphereMachine, name: vm}}
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Machine
        metadata: {namespace: a, name: azure, labels: {cluster.x-k8s.io/cluster-name: c}}
        spec: {infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AzureMachine, name: azure}}
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Machine
        metadata: {namespace: b, name: m, labels: {cluster.x-k8s.io/cluster-name: c}}
        spec: {infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: VSphereMachine, name: namesake}}
    steps:
      - patch: Cluster/a/c
        with: {status: {phase: Running}}
        expect: [MachineDeployment/a/ours, VSphereMachine/a/vm, VSphereCluster/a/infra]
      - patch: VSphereCluster/a/infra
        with: {metadata: {annotations: {cluster.x-k8s.io/managed-by: ''}}}
        expect: [MachineDeployment/a/ours, VSphereMachine/a/vm]
      - patch: Cluster/a/c
        with: {status: {phase: Deleting}}
        expect: [MachineDeployment/a/ours, VSphereMachine/a/vm]
      - patch: Machine/a/m
        with: {status: {phase: Running}}
        expect: [VSphereMachine/a/vm]
      - patch: Machine/a/azure
        with: {status: {phase: Running}}
        expect: []

  - name: v1beta2 from groups of machines, whose long names are hashed in labels
    given:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: MachineDeployment
        metadata: {namespace: a, name: workers}
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: MachineSet
        metadata: {namespace: a, name: workers}
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: MachineSet
        metadata: {namespace: a, name: workers-with-a-name-that-is-longer-than-a-label-value-is-allowed-to-be}
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: MachinePool
        metadata: {namespace: a, name: workers}
        spec: {template: {spec: {infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AzureMachinePool, name: scale-set}}}}
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: MachinePool
        metadata: {namespace: a, name: workers-with-a-name-that-is-longer-than-a-label-value-is-allowed-to-be}
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Machine
        metadata: {namespace: a, name: deployed, labels: {cluster.x-k8s.io/deployment-name: workers}}
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Machine
        metadata: {namespace: a, name: in-set, labels: {cluster.x-k8s.io/set-name: workers}}
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Machine
        metadata: {namespace: a, name: in-long-set, labels: {cluster.x-k8s.io/set-name: hash_Z8o3LQ_z}}
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Machine
        metadata: {namespace: a, name: pooled, labels: {cluster.x-k8s.io/pool-name: workers}}
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Machine
        metadata: {namespace: a, name: in-long-pool, labels: {cluster.x-k8s.io/pool-name: hash_Z8o3LQ_z}}
    steps:
      - patch: MachineDeployment/a/workers
        with: {status: {phase: Running}}
        expect: [Machine/a/deployed]
      - patch: MachineSet/a/workers
        with: {status: {phase: Running}}
        expect: [Machine/a/in-set]
      - patch: MachineSet/a/workers-with-a-name-that-is-longer-than-a-label-value-is-allowed-to-be
        with: {status: {phase: Running}}
        expect: [Machine/a/in-long-set]
      - patch: MachinePool/a/workers
        with: {status: {phase: Running}}
        expect: [Machine/a/pooled, AzureMachinePool/a/scale-set]
      - patch: MachinePool/a/workers-with-a-name-that-is-longer-than-a-label-value-is-allowed-to-be
        with: {status: {phase: Running}}
        expect: [Machine/a/in-long-pool]

version: 1
rules:
  - name: extension-removed
    watch: AzureManagedControlPlane.infrastructure.cluster.x-k8s.io
    when: capz.extensionRemoved()
    map: [{use: capz.controlPlaneToRemovedExtensions}]
  - name: object-name
    watch: ConfigMap
    map: [{ref: {kind: Named.example.com, from: capz.extensionObjectName(object.data.entry)}}]
  - name: disk-delete-ended
    watch: AzureMachine.infrastructure.cluster.x-k8s.io
    when: capz.diskDeleteEnded()
    map: [{use: capz.machineAndOwner}]
  - name: network-created
    watch: AzureCluster.infrastructure.cluster.x-k8s.io
    when: capz.operationEnded("virtualnetworks", "PUT")
tests:
  - name: only entries that leave count
    given:
      - apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
        kind: AzureManagedControlPlane
        metadata: {namespace: a, name: aks}
        spec: {extensions: [{name: Azure_ML}, {name: flux}]}
    steps:
      - patch: AzureManagedControlPlane/a/aks
        with: {spec: {extensions: [{name: dapr}, {name: flux, version: "2"}, {name: Azure_ML}]}}
        expect: []
      - patch: AzureManagedControlPlane/a/aks
        with: {spec: {extensions: [{name: flux}]}}
        expect: [Extension/a/azure-ml, Extension/a/dapr]
      - {delete: AzureManagedControlPlane/a/aks, expect: [Extension/a/flux]}

  - name: an entry's name is lowered, runs of other characters become one dash, and outer dashes go
    steps:
      - create: {apiVersion: v1, kind: ConfigMap, metadata: {namespace: a, name: runs}, data: {entry: "My_.Ext 2"}}
        expect: [Named/a/my-ext-2]
      - create: {apiVersion: v1, kind: ConfigMap, metadata: {namespace: a, name: outer}, data: {entry: "-_edge.-"}}
        expect: [Named/a/edge]
      - create: {apiVersion: v1, kind: ConfigMap, metadata: {namespace: a, name: inner}, data: {entry: "a--b-_c"}}
        expect: [Named/a/a--b--c]

  - name: a disk deletion ends by leaving the list or by its outcome
    given:
      - apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
        kind: AzureMachine
        metadata:
          namespace: a
          name: vm
          ownerReferences: [{apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine, name: m, uid: "1"}]
        status:
          conditions: [{type: DisksReady, status: "False", reason: Deleting}]
          longRunningOperationStates:
            - {serviceName: disks, type: DELETE, name: os, data: AAAA}
            - {serviceName: disks, type: PUT, name: scratch, data: AAAA}
            - {serviceName: interfaces, type: DELETE, name: nic, data: AAAA}
    steps:
      - patch: AzureMachine/a/vm
        with: {status: {longRunningOperationStates: [{serviceName: disks, type: DELETE, name: os, data: BBBB}]}}
        expect: []
      - {patch: AzureMachine/a/vm, with: {status: {longRunningOperationStates: null}}, expect: [AzureMachine/a/vm, Machine/a/m]}
      - patch: AzureMachine/a/vm
        with: {status: {conditions: [{type: DisksReady, status: "False", reason: DeletionFailed}]}}
        expect: [AzureMachine/a/vm, Machine/a/m]
      - patch: AzureMachine/a/vm
        with: {status: {conditions: [{type: DisksReady, status: "False", reason: Deleted}]}}
        expect: [AzureMachine/a/vm, Machine/a/m]
      - {patch: AzureMachine/a/vm, with: {status: {ready: false}}, expect: []}

  - name: any service's operations can be followed
    given:
      - {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: AzureCluster, metadata: {namespace: a, name: c}}
    steps:
      - patch: AzureCluster/a/c
        with: {status: {longRunningOperationStates: [{serviceName: virtualnetworks, type: PUT, name: vnet}]}}
        expect: []
      - {patch: AzureCluster/a/c, with: {status: {longRunningOperationStates: []}}, expect: [AzureCluster/a/c]}

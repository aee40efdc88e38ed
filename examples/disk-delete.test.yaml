version: 1
rules: disk-delete.rules.yaml
tests:
  - name: polls are silent, and the end of an operation and the outcome each wake both machines
    given:
      - apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
        kind: AzureMachine
        metadata:
          namespace: fleet
          name: vm0
          ownerReferences: [{apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine, name: worker, uid: "1"}]
    steps:
      - patch: AzureMachine/fleet/vm0
        with:
          status:
            conditions: [{type: DisksReady, status: "False", reason: Deleting}]
            longRunningOperationStates: [{serviceName: disks, type: DELETE, name: vm0_OSDisk, data: Zmlyc3Q=}]
        expect: []
      - patch: AzureMachine/fleet/vm0
        with: {status: {longRunningOperationStates: [{serviceName: disks, type: DELETE, name: vm0_OSDisk, data: c2Vjb25k}]}}
        expect: []
      - patch: AzureMachine/fleet/vm0
        with: {status: {longRunningOperationStates: null}}
        expect: [AzureMachine/fleet/vm0, Machine/fleet/worker]
      - patch: AzureMachine/fleet/vm0
        with: {status: {conditions: [{type: DisksReady, status: "False", reason: Deleted}]}}
        expect: [AzureMachine/fleet/vm0, Machine/fleet/worker]

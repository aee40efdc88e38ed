version: 1
rules: disk-delete.rules.yaml
tests:
  - name: a poll is silent, the outcome wakes the AzureMachine, and its going wakes the Machine
    given:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Machine
        metadata: {namespace: fleet, name: worker, uid: worker, deletionTimestamp: "2000-01-01T00:00:00Z"}
      - apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
        kind: AzureMachine
        metadata:
          namespace: fleet
          name: vm
          deletionTimestamp: "2000-01-01T00:00:00Z"
          ownerReferences: [{apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine, name: worker, uid: worker}]
    steps:
      - patch: AzureMachine/fleet/vm
        with: {status: {conditions: [{type: DisksReady, status: "False", reason: Deleting}]}}
        expect: []
      - patch: AzureMachine/fleet/vm
        with: {status: {conditions: [{type: DisksReady, status: "False", reason: Deleted}]}}
        expect: [AzureMachine/fleet/vm]
      - {delete: AzureMachine/fleet/vm, expect: [Machine/fleet/worker]}

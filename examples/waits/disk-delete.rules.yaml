# Azure deletes disks in the background. An AzureMachine that is being deleted waits for the outcome, and its Machine
# for the AzureMachine to be gone. The polls in between change nothing that either waits for.
version: 1
waits:
  - name: disks-deleted
    waiter: AzureMachine.infrastructure.cluster.x-k8s.io
    while: deleting()
    needs:
      - {name: outcome, any: 'condition("DisksReady").reason in ["Deleted", "DeletionFailed"]'}
      - {name: which-outcome, reads: condition("DisksReady").reason}
  - name: azure-machine-gone
    waiter: Machine.cluster.x-k8s.io
    while: deleting()
    needs:
      - {name: gone, of: [{children: {kind: AzureMachine.infrastructure.cluster.x-k8s.io}}], none: true}

# Azure deletes disks in the background, and the provider records each poll in the AzureMachine's status.
# The AzureMachine and its Machine are woken when a deletion ends or its outcome is set, never by a poll.
version: 1
rules:
  - name: disk-delete-ended
    watch: AzureMachine.infrastructure.cluster.x-k8s.io
    when: capz.diskDeleteEnded()
    map:
      - use: capz.machineAndOwner

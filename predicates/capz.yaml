# Cluster API's Azure provider.
version: 1
predicates:
  capz.extensionObjectName(entryName):
    description: The name of the Extension object that is made for the spec.extensions entry of this name.
    expr: regex.replace(regex.replace(entryName.lowerAscii(), "[^a-z0-9-]+", "-"), "^-+|-+$", "")

  capz._removedExtensions: removed(object.spec.extensions, "name")

  capz.extensionRemoved:
    description: An entry leaves an AzureManagedControlPlane's spec.extensions. A reorder or an edit does not count.
    expr: size(capz._removedExtensions()) > 0

  capz._operations(service, verb): >-
    object.status.longRunningOperationStates.filter(o, o.serviceName == service && o.type == verb)

  capz.operationEnded(service, verb):
    description: An operation of this service and type, such as "disks" and "DELETE", leaves status.longRunningOperationStates.
    expr: size(removed(capz._operations(service, verb), "name")) > 0

  # The condition's status is False throughout a deletion; only its reason tells the outcome.
  capz.diskDeleteEnded:
    description: One of an AzureMachine's disk deletions ends, or its DisksReady reason turns Deleted or DeletionFailed.
    expr: >-
      capz.operationEnded("disks", "DELETE") ||
      became(condition("DisksReady").reason == "Deleted") ||
      became(condition("DisksReady").reason == "DeletionFailed")

mappers:
  capz.controlPlaneToRemovedExtensions:
    description: From a change of an AzureManagedControlPlane to the Extensions whose entries it removed.
    steps:
      - ref:
          kind: Extension.kubernetesconfiguration.azure.com
          from: capz._removedExtensions().map(e, capz.extensionObjectName(e.name))

  capz.machineAndOwner:
    description: From an AzureMachine to itself and the Machine that owns it.
    steps:
      - union:
          - []
          - - owner: {kind: Machine.cluster.x-k8s.io}

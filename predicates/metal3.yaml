# Metal3's BareMetalHost. A host that is being deleted goes through three moments, often many minutes
# apart: it gets a deletionTimestamp, its deprovisioning ends, and its state reaches "deleting".
version: 1
predicates:
  metal3.hostInState(state):
    description: The BareMetalHost's status.provisioning.state has this value.
    expr: object.status.provisioning.state == state

  metal3.hostDeletionRequested:
    description: A BareMetalHost gets its deletionTimestamp.
    expr: became(deleting())

  metal3.hostDeprovisionedForDeletion:
    description: An update takes a BareMetalHost that is being deleted out of the deprovisioning state.
    expr: event == "update" && deleting() && ceased(metal3.hostInState("deprovisioning"))

  metal3.hostReachedDeleting:
    description: A BareMetalHost enters the deleting state, the last before it is gone.
    expr: became(metal3.hostInState("deleting"))

mappers:
  metal3.hostToConsumer(kind):
    description: From a BareMetalHost to the object of this kind in its spec.consumerRef, in any namespace.
    steps:
      - ref: {kind: $kind, from: object.spec.consumerRef}

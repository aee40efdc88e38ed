# Cluster API, v1beta1 and v1beta2. The cluster* and resource* predicates behave as their namesakes in
# upstream's util/predicates, whose All and Any are && and || here.
#
# Event tests are joined with && and ||, never with ?:, so that in a gap, where create-or-update is
# unknown, a predicate is still false when the object's present state rules it out.
version: 1
predicates:
  capi._v1beta1: object.apiVersion == "cluster.x-k8s.io/v1beta1"

  # States: they read one object, so they suit `waitsFor`, `where` and the inside of `became`.

  capi.paused:
    description: The Cluster has spec.paused set. The paused annotation is a separate matter, see capi.resourceNotPaused.
    expr: object.spec.paused == true

  capi.infrastructureReady:
    description: The infrastructure of the Cluster, Machine or MachinePool is provisioned.
    expr: >-
      capi._v1beta1()
      ? object.status.infrastructureReady == true
      : object.status.initialization.infrastructureProvisioned == true

  capi.controlPlaneInitialized:
    description: The Cluster's ControlPlaneInitialized condition is True.
    expr: condition("ControlPlaneInitialized").status == "True"

  capi.bootstrapReady:
    description: >-
      The status of the Machine or MachinePool says that its bootstrap provider has created the data Secret. It can stay
      false where the user named the Secret; providers wait for capi.bootstrapDataAvailable.
    expr: >-
      capi._v1beta1()
      ? object.status.bootstrapReady == true
      : object.status.initialization.bootstrapDataSecretCreated == true

  capi.bootstrapDataAvailable:
    description: The Machine or MachinePool names its bootstrap data Secret, whoever made that. A MachinePool's Machine gives the empty name, which counts.
    expr: >-
      object.kind == "MachinePool"
      ? has(object.spec.template.spec.bootstrap.dataSecretName)
      : has(object.spec.bootstrap.dataSecretName)

  # Changes of a Cluster.

  capi.clusterCreateNotPaused:
    description: A Cluster is created unpaused.
    expr: event == "create" && !capi.paused()

  capi.clusterCreateInfraProvisioned:
    description: A Cluster is created with its infrastructure already provisioned.
    expr: event == "create" && capi.infrastructureReady()

  capi.clusterUpdateUnpaused:
    description: An update unpauses a Cluster.
    expr: event == "update" && became(!capi.paused())

  capi.clusterUpdateInfraProvisioned:
    description: An update reports a Cluster's infrastructure as provisioned.
    expr: event == "update" && became(capi.infrastructureReady())

  capi.clusterUnpaused:
    description: A Cluster is created unpaused, or an update unpauses it.
    expr: became(!capi.paused())

  capi.clusterPausedTransitions:
    description: An update pauses or unpauses a Cluster.
    expr: event == "update" && flipped(capi.paused())

  capi.clusterControlPlaneInitialized:
    description: An update turns a Cluster's ControlPlaneInitialized condition True.
    expr: event == "update" && became(capi.controlPlaneInitialized())

  capi.clusterPausedTransitionsOrInfrastructureProvisioned:
    description: An update pauses or unpauses a Cluster, or reports its infrastructure as provisioned.
    expr: capi.clusterPausedTransitions() || capi.clusterUpdateInfraProvisioned()

  capi.clusterUnpausedAndInfrastructureProvisioned:
    description: A Cluster is created both unpaused and provisioned, or an update makes it either of the two.
    expr: >-
      capi.clusterCreateNotPaused() && capi.clusterCreateInfraProvisioned() ||
      capi.clusterUpdateUnpaused() ||
      capi.clusterUpdateInfraProvisioned()

  capi.clusterHasTopology:
    description: The Cluster is built from a ClusterClass, whatever the event.
    expr: has(object.spec.topology)

  capi.clusterTopologyVersionChanged:
    description: An update changes the Kubernetes version of a Cluster that has a topology before and after.
    expr: >-
      event == "update" && capi.clusterHasTopology() && old(capi.clusterHasTopology()) &&
      changed(object.spec.topology.version)

  # The names that upstream used up to 1.10.

  capi.clusterCreateInfraReady:
    description: The older name of capi.clusterCreateInfraProvisioned.
    expr: capi.clusterCreateInfraProvisioned()

  capi.clusterUpdateInfraReady:
    description: The older name of capi.clusterUpdateInfraProvisioned.
    expr: capi.clusterUpdateInfraProvisioned()

  capi.clusterPausedTransitionsOrInfrastructureReady:
    description: The older name of capi.clusterPausedTransitionsOrInfrastructureProvisioned.
    expr: capi.clusterPausedTransitionsOrInfrastructureProvisioned()

  capi.clusterUnpausedAndInfrastructureReady:
    description: The older name of capi.clusterUnpausedAndInfrastructureProvisioned.
    expr: capi.clusterUnpausedAndInfrastructureProvisioned()

  # Filters for an object of any kind.

  capi.resourceHasFilterLabel(value):
    description: The object's cluster.x-k8s.io/watch-filter label has this value. An empty value passes everything.
    expr: value == "" || label("cluster.x-k8s.io/watch-filter") == value

  capi.resourceNotPaused:
    description: The object has no cluster.x-k8s.io/paused annotation, of whatever value.
    expr: '!hasAnnotation("cluster.x-k8s.io/paused")'

  capi.resourceNotPausedAndHasFilterLabel(value):
    description: Both capi.resourceNotPaused and capi.resourceHasFilterLabel hold.
    expr: capi.resourceNotPaused() && capi.resourceHasFilterLabel(value)

  capi.resourceIsNotExternallyManaged:
    description: The object has no cluster.x-k8s.io/managed-by annotation.
    expr: '!hasAnnotation("cluster.x-k8s.io/managed-by")'

  capi.resourceIsTopologyOwned:
    description: The object has the topology.cluster.x-k8s.io/owned label.
    expr: hasLabel("topology.cluster.x-k8s.io/owned")

  capi.resourceIsChanged:
    description: Cluster API's name for resourceVersionChanged.
    expr: resourceVersionChanged()

mappers:
  capi.clusterToObjects(kind):
    description: From a Cluster to the objects of this kind that carry its cluster-name label.
    steps:
      - lookup:
          kind: $kind
          labels: {cluster.x-k8s.io/cluster-name: object.metadata.name}

  capi.clusterToInfraMachines(kind):
    description: From a Cluster, through its Machines' infrastructureRef, to its infrastructure machines of this kind.
    steps:
      - use: capi.clusterToObjects
        with: {kind: Machine.cluster.x-k8s.io}
      - use: capi.machineToInfraMachine
        with: {kind: $kind}

  capi.clusterToInfraCluster(kind):
    description: From a Cluster to its infrastructure cluster of this kind, unless that is externally managed.
    steps:
      - ref: {kind: $kind, from: object.spec.infrastructureRef}
      - where: capi.resourceIsNotExternallyManaged()

  capi.machineToInfraMachine(kind):
    description: From a Machine to its infrastructure machine of this kind.
    steps:
      - ref: {kind: $kind, from: object.spec.infrastructureRef}

  capi.machineDeploymentToObjects(kind):
    description: From a MachineDeployment to the objects of this kind that carry its deployment-name label.
    steps:
      - lookup:
          kind: $kind
          labels: {cluster.x-k8s.io/deployment-name: object.metadata.name}

  capi.machineSetToObjects(kind):
    description: From a MachineSet to the objects of this kind that carry its set-name label, which hashes a long name.
    steps:
      - lookup:
          kind: $kind
          labels: {cluster.x-k8s.io/set-name: labelValue(object.metadata.name)}

  capi.machinePoolToObjects(kind):
    description: From a MachinePool to the objects of this kind that carry its pool-name label, which hashes a long name.
    steps:
      - lookup:
          kind: $kind
          labels: {cluster.x-k8s.io/pool-name: labelValue(object.metadata.name)}

  capi.machinePoolToInfraMachinePool(kind):
    description: From a MachinePool to its infrastructure machine pool of this kind.
    steps:
      - ref: {kind: $kind, from: object.spec.template.spec.infrastructureRef}

  capi.infraClusterToObjects(kind):
    description: From an infrastructure cluster to the objects of this kind that carry its owner Cluster's name label.
    steps:
      - owner: {kind: Cluster.cluster.x-k8s.io}
      - use: capi.clusterToObjects
        with: {kind: $kind}

  capi.infraClusterToInfraMachines(kind):
    description: From an infrastructure cluster to its owner Cluster's infrastructure machines of this kind.
    steps:
      - owner: {kind: Cluster.cluster.x-k8s.io}
      - use: capi.clusterToInfraMachines
        with: {kind: $kind}

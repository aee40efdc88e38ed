# Cluster API: its core, its kubeadm providers and any provider that follows the contract, in v1beta1 and v1beta2.
#
# Each wait restates early returns of a reconciler of Cluster API 1.13 and 1.14. A wait is judged alone, so every one that
# a pause stops repeats the needs about pausing. `grace` is a little more than the period at which that reconciler polls.
version: 1

mayBeAbsent:
  - "*.cluster.x-k8s.io"
  - "*.*.cluster.x-k8s.io"

clusters:
  capi-workload:
    of: Cluster.cluster.x-k8s.io
    while: capi.controlPlaneInitialized()
    kubeconfig: {secret: 'object.metadata.name + "-kubeconfig"', key: value}

predicates:
  # In v1beta1 the newer conditions are under status.v1beta2, and come first.
  capi._is(type, status): >-
    object.status.v1beta2.conditions.exists(c, c.type == type)
    ? object.status.v1beta2.conditions.exists(c, c.type == type && c.status == status)
    : object.status.conditions.exists(c, c.type == type && c.status == status)
  capi._isNot(type): capi._is(type, "False") || capi._is(type, "Unknown")
  capi._reason(o, type, reasons): >-
    o.status.v1beta2.conditions.exists(c, c.type == type && c.reason in reasons) ||
    o.status.conditions.exists(c, c.type == type && c.reason in reasons)
  # Providers agree on reasons more than on the condition that carries them.
  capi._anyReason(reasons): >-
    object.status.v1beta2.conditions.exists(c, c.reason in reasons) ||
    object.status.conditions.exists(c, c.reason in reasons)
  capi._message(type, text): >-
    object.status.v1beta2.conditions.exists(c, c.type == type && c.message.contains(text)) ||
    object.status.conditions.exists(c, c.type == type && c.message.contains(text))
  # A provider leaves an old "waiting" reason in place when a later step fails, and that is no missed wake-up.
  capi._tellsOfFailure(c): >-
    c.status != "True" && !c.reason.startsWith("WaitingFor") &&
    (c.severity in ["Error", "Warning"] || c.reason.matches("Fail|Error"))
  capi._fails: >-
    object.status.failureReason != "" || object.status.failureMessage != "" ||
    object.status.deprecated.v1beta1.failureReason != "" || object.status.deprecated.v1beta1.failureMessage != "" ||
    object.status.deprecated.v1beta1.conditions.exists(c, capi._tellsOfFailure(c)) ||
    object.status.v1beta2.conditions.exists(c, capi._tellsOfFailure(c)) ||
    object.status.conditions.exists(c, capi._tellsOfFailure(c))
  # Certificates come after the waits, and some later errors leave no trace in the status.
  capi._hasTriedCertificates: capi._is("CertificatesAvailable", "True") || capi._isNot("CertificatesAvailable")
  capi._onlyWaits(reasons): capi._anyReason(reasons) && !capi._fails()
  capi._saysNoInfrastructure: capi._onlyWaits(["WaitingForClusterInfrastructure", "WaitingForClusterInfrastructureReady"])
  capi._saysNoControlPlane: object.status.conditions.exists(c, c.reason.matches("^WaitingFor.*ControlPlane"))
  # The contract allows a provider any API group, and the steps here reach only Cluster API's. Of the others, no wait speaks.
  capi._isOurGroup(text): text.matches(r"^(bootstrap|controlplane|(vmware\.)?infrastructure)\.cluster\.x-k8s\.io(/|$)")
  capi._isOurs(r): >-
    !has(r.name) || capi._isOurGroup(has(r.apiGroup) ? r.apiGroup : r.apiVersion) || !has(r.apiGroup) && !has(r.apiVersion)
  capi._saysPaused: capi._is("Paused", "True")
  capi._looksPaused: capi._saysPaused() || !capi.resourceNotPaused()
  capi._saysClassIsNotReady: >-
    capi._reason(object, "TopologyReconciled", ["ClusterClassNotReconciled"]) ||
    capi._message("TopologyReconciled", "ClusterClass is not successfully reconciled") ||
    capi._message("TopologyReconciled", "failed to retrieve ClusterClass")
  # A deletion has reached this stage, or does not say which it has reached.
  capi._deleting(reason): deleting() && (capi._reason(object, "Deleting", [reason]) || !capi._is("Deleting", "True"))
  capi._ownedBy(o, kinds): o.metadata.ownerReferences.exists(r, r.kind in kinds && r.apiVersion.startsWith("cluster.x-k8s.io/"))
  capi._isControlPlane: hasLabel("cluster.x-k8s.io/control-plane")
  # The older condition stays behind if the stage is skipped, as the drain is once the Cluster is being deleted.
  capi._saysHook(stage): >-
    capi._is("Deleting", "True")
    ? capi._reason(object, "Deleting", ["WaitingFor" + stage + "Hook"])
    : capi._reason(object, stage + "DeleteHookSucceeded", ["WaitingExternalHook"])
  capi._saysDeletingMachines(o): >-
    capi._reason(o, "Deleting", ["WaitingForMachineDeletion"]) ||
    (o.status.v1beta2.conditions + o.status.conditions).exists(c, c.type == "Deleting" && c.message.matches("^Deleting [0-9]+ Machine"))
  capi._saysPreflight(text): capi._message("ScalingUp", text) || capi._message("MachinesCreated", text)
  # A MachinePool of v1beta2 still has only its older conditions.
  capi._poolIsNot(type): >-
    capi._is(type, "False") || object.status.deprecated.v1beta1.conditions.exists(c, c.type == type && c.status == "False")
  capi._hasHook(stage): object.metadata.annotations.exists(k, k.startsWith(stage + ".delete.hook.machine.cluster.x-k8s.io"))

  # The fields of Cluster API's own kinds that v1beta2 has moved.
  capi._isOlder: object.apiVersion == "cluster.x-k8s.io/v1beta1" || object.apiVersion == "controlplane.cluster.x-k8s.io/v1beta1"
  capi._kubeadmInitialized: "capi._isOlder() ? object.status.initialized : object.status.initialization.controlPlaneInitialized"
  capi._kubeadmTemplate: "capi._isOlder() ? object.spec.machineTemplate.infrastructureRef : object.spec.machineTemplate.spec.infrastructureRef"
  capi._classTemplates: >-
    capi._isOlder()
    ? [object.spec.infrastructure.ref, object.spec.controlPlane.ref, object.spec.controlPlane.machineInfrastructure.ref] +
      object.spec.workers.machineDeployments.map(w, [w.template.infrastructure.ref, w.template.bootstrap.ref]).flatten() +
      object.spec.workers.machinePools.map(w, [w.template.infrastructure.ref, w.template.bootstrap.ref]).flatten()
    : [object.spec.infrastructure.templateRef, object.spec.controlPlane.templateRef, object.spec.controlPlane.machineInfrastructure.templateRef] +
      object.spec.workers.machineDeployments.map(w, [w.infrastructure.templateRef, w.bootstrap.templateRef]).flatten() +
      object.spec.workers.machinePools.map(w, [w.infrastructure.templateRef, w.bootstrap.templateRef]).flatten()

  # The contract's fields. A provider's apiVersion does not tell which contract it follows, so both spellings count.
  capi._provisioned: object.status.ready == true || object.status.initialization.provisioned == true
  capi._initialized: object.status.initialized == true || object.status.initialization.controlPlaneInitialized == true
  capi._dataCreated: >-
    (object.status.ready == true || object.status.initialization.dataSecretCreated == true) &&
    object.status.dataSecretName != ""
  # An upgrade is under way only while the spec is ahead. A build tag counts, as RKE2's and k3s' versions need.
  capi._hasReached(version): >-
    version == object.spec.version ||
    version != "" && object.spec.version != "" &&
    (semver(version, true) > semver(object.spec.version, true) ||
     semver(version, true) == semver(object.spec.version, true) && !object.spec.version.contains("+"))

  capi._machineUp: '!deleting() && has(object.status.nodeRef) && !capi._isNot("Ready")'
  capi._scaled: >-
    object.status.replicas == object.spec.replicas &&
    (has(object.status.v1beta2.readyReplicas) ? object.status.v1beta2.readyReplicas : object.status.readyReplicas) >= object.spec.replicas
  capi._makesMachines: >-
    object.status.replicas < object.spec.replicas || capi._is("RollingOut", "True") ||
    object.status.observedGeneration != object.metadata.generation || capi._saysNoTemplate()
  capi._saysNoTemplate: capi._message("ScalingUp", "not exist")
  capi._settled: capi._scaled() && !capi._is("RollingOut", "True")

mappers:
  capi._namedCluster: [{ref: {kind: Cluster.cluster.x-k8s.io, from: object.spec.clusterName}}]
  capi._owningCluster: [{owner: {kind: Cluster.cluster.x-k8s.io}}]
  capi._owningMachine: [{owner: {kind: Machine.cluster.x-k8s.io}}]
  capi._machinesCluster: [{use: capi._owningMachine}, {use: capi._namedCluster}]
  capi._configOwner:
    - union:
        - [{owner: {kind: Machine.cluster.x-k8s.io}}]
        - [{owner: {kind: MachinePool.cluster.x-k8s.io}}]
  capi._configsCluster: [{use: capi._configOwner}, {use: capi._namedCluster}]
  capi._infrastructure:
    - union:
        - [{ref: {kind: "*.infrastructure.cluster.x-k8s.io", from: object.spec.infrastructureRef}}]
        - [{ref: {kind: "*.vmware.infrastructure.cluster.x-k8s.io", from: object.spec.infrastructureRef}}]
  capi._controlPlane:
    - union:
        - [{ref: {kind: "*.controlplane.cluster.x-k8s.io", from: object.spec.controlPlaneRef}}]
        # The managed control planes of Azure and GCP.
        - [{ref: {kind: "*ControlPlane.infrastructure.cluster.x-k8s.io", from: object.spec.controlPlaneRef}}]
  capi._bootstrap: [{ref: {kind: "*.bootstrap.cluster.x-k8s.io", from: object.spec.bootstrap.configRef}}]
  capi._class:
    - ref:
        kind: ClusterClass.cluster.x-k8s.io
        from: "capi._isOlder() ? object.spec.topology.class : object.spec.topology.classRef.name"
        namespace: "capi._isOlder() ? object.spec.topology.classNamespace : object.spec.topology.classRef.namespace"
  capi._templatesOfClass:
    - union:
        - [{ref: {kind: "*Template.infrastructure.cluster.x-k8s.io", from: capi._classTemplates()}}]
        - [{ref: {kind: "*Template.vmware.infrastructure.cluster.x-k8s.io", from: capi._classTemplates()}}]
        - [{ref: {kind: "*Template.controlplane.cluster.x-k8s.io", from: capi._classTemplates()}}]
        - [{ref: {kind: "*Template.bootstrap.cluster.x-k8s.io", from: capi._classTemplates()}}]
  capi._members(kind): [{use: capi.clusterToObjects, with: {kind: $kind}}]
  capi._controlPlaneMachines:
    - {use: capi._members, with: {kind: Machine.cluster.x-k8s.io}}
    - where: capi._isControlPlane()

needs:
  capi._unpaused:
    any: "!capi.paused()"
    says: capi._saysPaused()
    hint: spec.paused is true. Unless `clusterctl move` is under way, set spec.paused to false.
  capi._noPauseAnnotation:
    any: capi.resourceNotPaused()
    says: capi._message("Paused", "cluster.x-k8s.io/paused annotation")
    hint: It has the annotation cluster.x-k8s.io/paused. Remove that to let its controller go on.
  capi._namedClusterUnpaused:
    of: [{use: capi._namedCluster}]
    any: "!capi.paused()"
    says: capi._saysPaused()
    via: [capi-cluster-unpaused]
  capi._owningClusterUnpaused:
    of: [{use: capi._owningCluster}]
    any: "!capi.paused()"
    says: capi._saysPaused()
    via: [capi-cluster-unpaused]
  capi._machinesClusterUnpaused:
    of: [{use: capi._machinesCluster}]
    any: "!capi.paused()"
    says: capi._saysPaused()
    via: [capi-cluster-unpaused]
  capi._configsClusterUnpaused:
    of: [{use: capi._configsCluster}]
    any: "!capi.paused()"
    says: capi._saysPaused()
    via: [capi-cluster-unpaused]
  capi._templates:
    of:
      - union:
          - [{ref: {kind: "*Template.infrastructure.cluster.x-k8s.io", from: object.spec.template.spec.infrastructureRef}}]
          - [{ref: {kind: "*Template.vmware.infrastructure.cluster.x-k8s.io", from: object.spec.template.spec.infrastructureRef}}]
          - [{ref: {kind: "*Template.bootstrap.cluster.x-k8s.io", from: object.spec.template.spec.bootstrap.configRef}}]
    all: true
    says: >-
      capi._saysNoTemplate() &&
      capi._isOurs(object.spec.template.spec.infrastructureRef) && capi._isOurs(object.spec.template.spec.bootstrap.configRef)
  # Without its class, a Cluster's reconcile ends before it writes any status.
  capi._classExists:
    of: [{use: capi._class}]
    all: true
  # Once provisioned, always so. From then on the owner only mirrors the Ready condition.
  capi._infrastructureHealth:
    of: [{use: capi._infrastructure}]
    all: '!deleting() && capi._provisioned() && !capi._isNot("Ready")'
    says: capi._is("InfrastructureReady", "False") && has(object.spec.infrastructureRef) && capi._isOurs(object.spec.infrastructureRef)
  capi._infrastructureGone:
    of: [{use: capi._infrastructure}]
    none: deleting() || capi._reason(waiter, "Deleting", ["WaitingForInfrastructureDeletion"])
    says: capi._reason(object, "Deleting", ["WaitingForInfrastructureDeletion"])
  capi._machinesUp:
    of: [{children: {kind: Machine.cluster.x-k8s.io}}]
    all: capi._machineUp()
  # Only what has been told to go is to blame. Until the owner says that it waits, it is the owner's turn.
  capi._childrenGone(kind):
    of: [{children: {kind: $kind}}]
    none: deleting() || capi._saysDeletingMachines(waiter)
    says: capi._saysDeletingMachines(object)

waits:
  # Clusters

  - name: capi-cluster-unpaused
    waiter: Cluster.cluster.x-k8s.io
    while: capi.paused() || capi._looksPaused()
    needs:
      - {use: capi._unpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}

  - name: capi-cluster-class
    waiter: Cluster.cluster.x-k8s.io
    while: '!deleting() && has(object.spec.topology) && !capi._is("TopologyReconciled", "True")'
    needs:
      - {use: capi._unpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - name: cluster-class
        of: [{use: capi._class}]
        any: object.status.observedGeneration == object.metadata.generation && !capi._is("VariablesReady", "False")
        says: capi._saysClassIsNotReady()

  - name: capi-cluster-topology
    waiter: Cluster.cluster.x-k8s.io
    while: '!deleting() && has(object.spec.topology) && !capi._is("TopologyReconciled", "True")'
    needs:
      - name: topology
        any: >-
          capi._saysClassIsNotReady() ||
          (has(object.spec.infrastructureRef) || has(object.spec.controlPlaneRef)) &&
          !capi._reason(object, "TopologyReconciled", ["ReconcileFailed", "TopologyReconcileFailed"])
        via: [capi-cluster-class]
        hint: Its topology cannot be reconciled. Compare spec.topology with the ClusterClass.

  - name: capi-cluster-infrastructure
    waiter: Cluster.cluster.x-k8s.io
    while: >-
      !deleting() && has(object.spec.infrastructureRef) && !capi.infrastructureReady() &&
      capi._isOurs(object.spec.infrastructureRef)
    needs:
      - {use: capi._unpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - {use: capi._classExists, name: cluster-class}
      - name: infrastructure
        of: [{use: capi._infrastructure}]
        any: "!deleting() && capi._provisioned()"
        says: capi._is("InfrastructureReady", "False")

  - name: capi-cluster-infrastructure-health
    waiter: Cluster.cluster.x-k8s.io
    while: '!deleting() && capi.infrastructureReady() && capi._is("InfrastructureReady", "False")'
    needs:
      - {use: capi._unpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - {use: capi._classExists, name: cluster-class}
      - {use: capi._infrastructureHealth, name: healthy-infrastructure}

  - name: capi-cluster-control-plane
    waiter: Cluster.cluster.x-k8s.io
    while: >-
      !deleting() && has(object.spec.controlPlaneRef) && !capi.controlPlaneInitialized() &&
      capi._isOurs(object.spec.controlPlaneRef)
    needs:
      - {use: capi._unpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - {use: capi._classExists, name: cluster-class}
      - name: control-plane
        of: [{use: capi._controlPlane}]
        any: "!deleting() && capi._initialized()"
        says: capi._is("ControlPlaneInitialized", "False")

  - name: capi-cluster-control-plane-health
    waiter: Cluster.cluster.x-k8s.io
    while: '!deleting() && capi.controlPlaneInitialized() && capi._is("ControlPlaneAvailable", "False")'
    needs:
      - {use: capi._unpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - {use: capi._classExists, name: cluster-class}
      - name: available-control-plane
        of: [{use: capi._controlPlane}]
        all: '!deleting() && !capi._is("Available", "False")'
        says: capi._is("ControlPlaneAvailable", "False") && has(object.spec.controlPlaneRef) && capi._isOurs(object.spec.controlPlaneRef)

  - name: capi-cluster-first-node
    waiter: Cluster.cluster.x-k8s.io
    while: "!deleting() && !has(object.spec.controlPlaneRef) && !has(object.spec.topology) && !capi.controlPlaneInitialized()"
    needs:
      - {use: capi._unpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - name: control-plane-node
        of: [{use: capi._controlPlaneMachines}]
        any: has(object.status.nodeRef)
        says: capi._is("ControlPlaneInitialized", "False")
        hint: A Cluster without a controlPlaneRef is initialized once a Machine with the label cluster.x-k8s.io/control-plane has a Node.

  - name: capi-cluster-connection
    waiter: Cluster.cluster.x-k8s.io
    while: '!deleting() && capi.controlPlaneInitialized() && capi._is("RemoteConnectionProbe", "False")'
    needs:
      - name: connection
        any: '!capi._is("RemoteConnectionProbe", "False")'
        via: [capi-cluster-unpaused, capi-cluster-infrastructure-health]
        hint: Cluster API cannot reach its API server. Check spec.controlPlaneEndpoint, the load balancer and the kubeconfig Secret.

  - name: capi-cluster-delete-workers
    waiter: Cluster.cluster.x-k8s.io
    while: capi._deleting("WaitingForWorkersDeletion")
    needs:
      - {use: capi._unpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - {use: capi._classExists, name: cluster-class}
      - name: deletion-of-workers
        of:
          - union:
              - [{use: capi._members, with: {kind: MachineDeployment.cluster.x-k8s.io}}]
              - [{use: capi._members, with: {kind: MachineSet.cluster.x-k8s.io}}]
              - [{use: capi._members, with: {kind: MachinePool.cluster.x-k8s.io}}]
              - - {use: capi._members, with: {kind: Machine.cluster.x-k8s.io}}
                - where: "!capi._isControlPlane() || !has(waiter.spec.controlPlaneRef)"
        # What one of these kinds owns is deleted by that.
        none: >-
          deleting() ||
          capi._reason(waiter, "Deleting", ["WaitingForWorkersDeletion"]) &&
          !capi._ownedBy(object, ["MachineDeployment", "MachineSet", "MachinePool"])
        says: capi._reason(object, "Deleting", ["WaitingForWorkersDeletion"])
        grace: 10s

  - name: capi-cluster-delete-control-plane
    waiter: Cluster.cluster.x-k8s.io
    while: >-
      capi._deleting("WaitingForControlPlaneDeletion") &&
      capi._isOurs(object.spec.controlPlaneRef)
    needs:
      - {use: capi._unpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - {use: capi._classExists, name: cluster-class}
      - name: deletion-of-control-plane
        of: [{use: capi._controlPlane}]
        none: deleting() || capi._reason(waiter, "Deleting", ["WaitingForControlPlaneDeletion"])
        says: capi._reason(object, "Deleting", ["WaitingForControlPlaneDeletion"])

  - name: capi-cluster-delete-infrastructure
    waiter: Cluster.cluster.x-k8s.io
    while: >-
      capi._deleting("WaitingForInfrastructureDeletion") &&
      capi._isOurs(object.spec.infrastructureRef)
    needs:
      - {use: capi._unpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - {use: capi._classExists, name: cluster-class}
      - {use: capi._infrastructureGone, name: deletion-of-infrastructure}

  - name: capi-class-templates
    waiter: ClusterClass.cluster.x-k8s.io
    while: >-
      !deleting() &&
      (object.status.observedGeneration != object.metadata.generation || capi._is("RefVersionsUpToDate", "Unknown"))
    needs:
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - name: templates
        of: [{use: capi._templatesOfClass}]
        all: true

  # A class has one condition for any error with its templates. It adopts each that it finds, which shows whether it has looked.
  - name: capi-class-late-template
    waiter: ClusterClass.cluster.x-k8s.io
    while: '!deleting() && capi.resourceNotPaused() && capi._is("RefVersionsUpToDate", "Unknown")'
    report: false
    needs:
      - name: late-template
        of: [{use: capi._templatesOfClass}]
        any: >-
          !object.metadata.ownerReferences.exists(r, r.kind == "ClusterClass" && r.name == waiter.metadata.name) &&
          waiter.status.conditions.exists(c, c.type == "RefVersionsUpToDate" &&
            timestamp(c.lastTransitionTime) <= timestamp(object.metadata.creationTimestamp))
        says: capi._is("RefVersionsUpToDate", "Unknown")

  # Machines, and the kinds that make them

  # The Machine controller has no watch for this.
  - name: capi-unpaused
    waiter: "Machine*.cluster.x-k8s.io"
    while: has(object.spec.clusterName) && (capi._looksPaused() || !has(object.status.observedGeneration))
    needs:
      - {use: capi._namedClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}

  - name: capi-machine-bootstrap
    waiter: Machine.cluster.x-k8s.io
    while: >-
      !deleting() && !has(object.spec.bootstrap.dataSecretName) &&
      capi._isOurs(object.spec.bootstrap.configRef)
    needs:
      - {use: capi._namedClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - name: bootstrap-data
        of: [{use: capi._bootstrap}]
        any: "!deleting() && capi._dataCreated()"
        says: capi._is("BootstrapConfigReady", "False") || capi._is("BootstrapReady", "False")

  - name: capi-machine-infrastructure
    waiter: Machine.cluster.x-k8s.io
    while: >-
      !deleting() && !capi.infrastructureReady() &&
      capi._isOurs(object.spec.infrastructureRef)
    needs:
      - {use: capi._namedClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - name: infrastructure
        of: [{use: capi._infrastructure}]
        any: "!deleting() && capi._provisioned()"
        says: capi._is("InfrastructureReady", "False")
      - name: provider-id
        of: [{use: capi._infrastructure}]
        none: capi._provisioned() && object.spec.providerID == ""
        hint: Its provider says that it is provisioned, but has not set spec.providerID. See that provider's log.

  - name: capi-machine-infrastructure-health
    waiter: Machine.cluster.x-k8s.io
    while: '!deleting() && capi.infrastructureReady() && capi._is("InfrastructureReady", "False")'
    needs:
      - {use: capi._namedClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - {use: capi._infrastructureHealth, name: healthy-infrastructure}

  # The control plane's being initialized is no need here: the first Machine's Node is what brings that about.
  - name: capi-machine-node
    waiter: Machine.cluster.x-k8s.io
    while: "!deleting() && capi.infrastructureReady() && !has(object.status.nodeRef)"
    needs:
      - {use: capi._namedClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - name: node
        of:
          - use: capi._namedCluster
          - enter: capi-workload
          - lookup: {kind: Node, fields: {spec.providerID: waiter.spec.providerID}}
        any: true
        says: capi._message("NodeReady", "Waiting for a Node with spec.providerID")
        hint: >-
          The host is provisioned, but has not been seen to join. Read its cloud-init and kubelet logs, and check that its
          Node has the Machine's spec.providerID, which a cloud controller manager may have to set.

  - name: capi-machine-connection
    waiter: Machine.cluster.x-k8s.io
    while: '!deleting() && capi.infrastructureReady() && capi._is("NodeReady", "Unknown")'
    needs:
      - {use: capi._namedClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - name: connection
        of: [{use: capi._namedCluster}]
        none: capi.controlPlaneInitialized() && capi._is("RemoteConnectionProbe", "False")
        says: capi._message("NodeReady", "Last successful probe at")
        via: [capi-cluster-connection]
        # A new Machine can tell of an outage before its Cluster does, which takes 50 s.
        grace: 70s

  - name: capi-machine-delete-hooks
    waiter: Machine.cluster.x-k8s.io
    while: deleting() && (capi._saysHook("PreDrain") || capi._saysHook("PreTerminate"))
    needs:
      - {use: capi._namedClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - name: deletion-hooks
        any: '!capi._hasHook(capi._saysHook("PreDrain") ? "pre-drain" : "pre-terminate")'
        says: capi._saysHook("PreDrain") || capi._saysHook("PreTerminate")
        hint: A deletion hook's annotation is still there. The controller that set it must remove it.

  # The Pods and volumes are in the workload cluster, and the Machine's own condition names them.
  - name: capi-machine-drain
    waiter: Machine.cluster.x-k8s.io
    while: deleting() && capi._reason(object, "Deleting", ["DrainingNode", "WaitingForVolumeDetach"])
    needs:
      - name: drain
        any: '!capi._reason(object, "Deleting", ["DrainingNode", "WaitingForVolumeDetach"])'
        via: [capi-unpaused]
        hint: Its Node is not yet empty. Free what holds it in the workload cluster, or give the Machine a timeout for this stage.

  - name: capi-machine-delete-infrastructure
    waiter: Machine.cluster.x-k8s.io
    while: >-
      capi._deleting("WaitingForInfrastructureDeletion") &&
      capi._isOurs(object.spec.infrastructureRef)
    needs:
      - {use: capi._namedClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - {use: capi._infrastructureGone, name: deletion-of-infrastructure}

  - name: capi-machine-delete-bootstrap
    waiter: Machine.cluster.x-k8s.io
    while: >-
      capi._deleting("WaitingForBootstrapDeletion") &&
      capi._isOurs(object.spec.bootstrap.configRef)
    needs:
      - {use: capi._namedClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - name: deletion-of-bootstrap-config
        of: [{use: capi._bootstrap}]
        none: deleting() || capi._reason(waiter, "Deleting", ["WaitingForBootstrapDeletion"])
        says: capi._reason(object, "Deleting", ["WaitingForBootstrapDeletion"])

  - name: capi-set-templates
    waiter: MachineSet.cluster.x-k8s.io
    while: "!deleting() && object.status.replicas < object.spec.replicas"
    needs:
      - {use: capi._namedClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - {use: capi._templates, name: templates}

  # Feature gates and annotations turn this check off, so it counts only where the MachineSet speaks of it.
  - name: capi-set-preflight
    waiter: MachineSet.cluster.x-k8s.io
    while: '!deleting() && (capi._saysPreflight(" is provisioning (") || capi._saysPreflight(" is upgrading ("))'
    needs:
      - {use: capi._namedClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - name: stable-control-plane
        of: [{use: capi._namedCluster}, {use: capi._controlPlane}]
        # The contract of Cluster API 1.14 prefers the list.
        all: >-
          size(object.status.versions) > 0
          ? object.status.versions.all(v, capi._hasReached(v.version))
          : capi._hasReached(object.status.version)
        says: capi._saysPreflight("preflight check failed")
        grace: 20s
      # One that no step reaches must not pass for stable.
      - name: control-plane
        of: [{use: capi._namedCluster}]
        all: capi._isOurs(object.spec.controlPlaneRef)
        hint: Its control plane is in an API group that this pack does not read. Look at the object that spec.controlPlaneRef names.

  - name: capi-set-machines
    waiter: MachineSet.cluster.x-k8s.io
    while: "!deleting() && object.status.replicas > 0 && !capi._scaled()"
    needs:
      - {use: capi._namedClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - {use: capi._machinesUp, name: machines}

  - name: capi-set-delete
    waiter: MachineSet.cluster.x-k8s.io
    while: deleting() && "cluster.x-k8s.io/machineset" in object.metadata.finalizers
    needs:
      - {use: capi._namedClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - {use: capi._childrenGone, with: {kind: Machine.cluster.x-k8s.io}, name: deletion-of-machines}

  - name: capi-deployment-templates
    waiter: MachineDeployment.cluster.x-k8s.io
    while: "!deleting() && capi._makesMachines()"
    needs:
      - {use: capi._namedClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - {use: capi._templates, name: templates}

  - name: capi-deployment-resumed
    waiter: MachineDeployment.cluster.x-k8s.io
    while: '!deleting() && object.spec.paused && capi._is("RollingOut", "True")'
    needs:
      - name: resume
        any: "!object.spec.paused"
        hint: spec.paused is true, so its latest template is not rolled out. Set spec.paused to false.

  - name: capi-deployment-sets
    waiter: MachineDeployment.cluster.x-k8s.io
    while: "!deleting() && !capi._settled()"
    needs:
      - {use: capi._namedClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - name: machine-sets
        of: [{children: {kind: MachineSet.cluster.x-k8s.io}}]
        all: capi._scaled() && !capi._looksPaused()

  - name: capi-deployment-delete
    waiter: MachineDeployment.cluster.x-k8s.io
    while: deleting() && "cluster.x-k8s.io/machinedeployment" in object.metadata.finalizers
    needs:
      - {use: capi._namedClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - {use: capi._childrenGone, with: {kind: MachineSet.cluster.x-k8s.io}, name: deletion-of-machine-sets}

  - name: capi-pool-bootstrap
    waiter: MachinePool.cluster.x-k8s.io
    while: >-
      !deleting() && !has(object.spec.template.spec.bootstrap.dataSecretName) &&
      capi._isOurs(object.spec.template.spec.bootstrap.configRef)
    needs:
      - {use: capi._namedClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - name: bootstrap-data
        of: [{ref: {kind: "*.bootstrap.cluster.x-k8s.io", from: object.spec.template.spec.bootstrap.configRef}}]
        any: "!deleting() && capi._dataCreated()"
        says: capi._poolIsNot("BootstrapReady")

  - name: capi-pool-infrastructure
    waiter: MachinePool.cluster.x-k8s.io
    while: >-
      !deleting() && !capi.infrastructureReady() &&
      capi._isOurs(object.spec.template.spec.infrastructureRef)
    needs:
      - {use: capi._namedClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - name: infrastructure
        of: [{ref: {kind: "*.infrastructure.cluster.x-k8s.io", from: object.spec.template.spec.infrastructureRef}}]
        # Of a pool, Cluster API reads only the older field, under either contract.
        any: "!deleting() && object.status.ready == true"
        says: capi._poolIsNot("InfrastructureReady")

  - name: capi-pool-delete
    waiter: MachinePool.cluster.x-k8s.io
    while: deleting()
    needs:
      - {use: capi._namedClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - name: deletion-of-infrastructure
        of: [{ref: {kind: "*.infrastructure.cluster.x-k8s.io", from: object.spec.template.spec.infrastructureRef}}]
        none: deleting()
      - name: deletion-of-bootstrap-config
        of: [{ref: {kind: "*.bootstrap.cluster.x-k8s.io", from: object.spec.template.spec.bootstrap.configRef}}]
        none: deleting()

  # Infrastructure providers. Before an object has its owner, the way to that is backwards along the reference.

  - name: capi-infra-cluster-owner
    waiter: "*Cluster.infrastructure.cluster.x-k8s.io"
    while: '!deleting() && !capi._provisioned() && !capi._ownedBy(object, ["Cluster"])'
    needs:
      - name: owner-reference
        of: [{referencedBy: {kind: Cluster.cluster.x-k8s.io, from: object.spec.infrastructureRef}}]
        any: capi._ownedBy(waiter, ["Cluster"])
        via: [capi-cluster-unpaused]
        hint: A provider leaves an object alone until the Cluster that names it in spec.infrastructureRef has made itself its owner.

  - name: capi-infra-cluster-unpaused
    waiter: "*Cluster.infrastructure.cluster.x-k8s.io"
    while: capi._ownedBy(object, ["Cluster"]) && (deleting() || !capi._provisioned() || capi._looksPaused())
    needs:
      - {use: capi._owningClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}

  # A machine in a pool of hosts is inventory, and never gets an owner.
  - name: capi-infra-machine-owner
    waiter: "*Machine.infrastructure.cluster.x-k8s.io"
    while: '!deleting() && !capi._provisioned() && !capi._ownedBy(object, ["Machine"]) && !object.kind.startsWith("Pooled")'
    needs:
      - name: owner-reference
        of: [{referencedBy: {kind: Machine.cluster.x-k8s.io, from: object.spec.infrastructureRef}}]
        any: capi._ownedBy(waiter, ["Machine"])
        via: [capi-unpaused]
        hint: A provider leaves an object alone until the Machine that names it in spec.infrastructureRef has made itself its owner.

  - name: capi-infra-machine-unpaused
    waiter: "*Machine.infrastructure.cluster.x-k8s.io"
    while: capi._ownedBy(object, ["Machine"]) && (deleting() || capi._looksPaused())
    needs:
      - {use: capi._machinesClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}

  - name: capi-infra-machine
    waiter: "*Machine.infrastructure.cluster.x-k8s.io"
    while: capi._ownedBy(object, ["Machine"]) && !deleting() && !capi._provisioned()
    needs:
      - {use: capi._machinesClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - name: cluster-infrastructure
        of: [{use: capi._machinesCluster}]
        any: capi.infrastructureReady()
        says: capi._saysNoInfrastructure()
        via: [capi-cluster-infrastructure, capi-cluster-class, capi-cluster-topology]
      - name: bootstrap-data
        of: [{use: capi._owningMachine}]
        any: has(object.spec.bootstrap.dataSecretName)
        says: >-
          capi._onlyWaits(["WaitingForBootstrapData", "WaitingForBootstrapReady", "WaitingForControlPlaneInitialized", "WaitingForControlPlaneAvailable"])
        via: [capi-machine-bootstrap]

  - name: capi-infra-pool
    waiter: "*MachinePool.infrastructure.cluster.x-k8s.io"
    while: capi._ownedBy(object, ["MachinePool"]) && !deleting() && !capi._provisioned()
    needs:
      - {use: capi._configsClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - name: cluster-infrastructure
        of: [{use: capi._configsCluster}]
        any: capi.infrastructureReady()
        says: capi._saysNoInfrastructure()
        via: [capi-cluster-infrastructure, capi-cluster-class, capi-cluster-topology]
      - name: bootstrap-data
        of: [{owner: {kind: MachinePool.cluster.x-k8s.io}}]
        any: has(object.spec.template.spec.bootstrap.dataSecretName)
        says: capi._onlyWaits(["WaitingForBootstrapData"])
        via: [capi-pool-bootstrap]
      # Only a pool of a managed control plane waits for that, and says so.
      - name: control-plane
        of: [{where: capi._saysNoControlPlane()}, {use: capi._configsCluster}, {use: capi._controlPlane}]
        all: capi._initialized() || object.status.ready == true
        says: capi._saysNoControlPlane() && !capi._fails()
      - name: initialized-cluster
        of: [{where: capi._saysNoControlPlane()}, {use: capi._configsCluster}]
        all: capi._isOurs(object.spec.controlPlaneRef) || capi.controlPlaneInitialized()

  # Bootstrap providers

  - name: capi-config-owner
    waiter: "*Config.bootstrap.cluster.x-k8s.io"
    while: '!deleting() && !capi._dataCreated() && !capi._ownedBy(object, ["Machine", "MachinePool"])'
    needs:
      - name: owner-reference
        of:
          - union:
              - [{referencedBy: {kind: Machine.cluster.x-k8s.io, from: object.spec.bootstrap.configRef}}]
              - [{referencedBy: {kind: MachinePool.cluster.x-k8s.io, from: object.spec.template.spec.bootstrap.configRef}}]
        # Not `any`: the Machine that refers to it decides this, also where MachinePools cannot be read.
        all: capi._ownedBy(waiter, ["Machine", "MachinePool"])
        via: [capi-unpaused]
        hint: A provider leaves a config alone until the Machine that names it in spec.bootstrap.configRef has made itself its owner.

  - name: capi-config-unpaused
    waiter: "*Config.bootstrap.cluster.x-k8s.io"
    while: capi._ownedBy(object, ["Machine", "MachinePool"]) && capi._looksPaused()
    needs:
      - {use: capi._configsClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}

  - name: capi-config
    waiter: "*Config.bootstrap.cluster.x-k8s.io"
    while: capi._ownedBy(object, ["Machine", "MachinePool"]) && !deleting() && !capi._dataCreated()
    needs:
      - {use: capi._configsClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - name: cluster-infrastructure
        of: [{use: capi._configsCluster}]
        any: capi.infrastructureReady()
        # kubeadm's provider keeps this message while it waits for the control plane, and then looks every 30 s.
        says: >-
          !capi._fails() && !capi._hasTriedCertificates() &&
          (capi._message("DataSecretAvailable", "Waiting for Cluster status.infrastructureReady") ||
           capi._message("DataSecretAvailable", "Waiting for Cluster status.initialization.infrastructureProvisioned") ||
           capi._anyReason(["WaitingForClusterInfrastructure"]))
        via: [capi-cluster-infrastructure, capi-cluster-class, capi-cluster-topology]
        grace: 35s
      - name: control-plane
        of:
          # Talos makes a worker's data without waiting.
          - where: object.kind != "TalosConfig"
          - use: capi._configOwner
          - where: "!capi._isControlPlane()"
          - use: capi._namedCluster
        all: capi.controlPlaneInitialized()
        says: >-
          !capi._fails() && !capi._hasTriedCertificates() &&
          (capi._message("DataSecretAvailable", "Waiting for Cluster control plane to be initialized") ||
           capi._anyReason(["WaitingForControlPlaneAvailable", "WaitingForControlPlaneInitialization"]))
        via: [capi-cluster-control-plane, capi-cluster-first-node, capi-cluster-class, capi-cluster-topology]
        grace: 35s
      # kubeadm's provider makes the join token in the workload cluster, and leaves its status alone if it cannot.
      - name: connection
        of: [{where: 'object.kind == "KubeadmConfig"'}, {use: capi._configsCluster}]
        none: capi.controlPlaneInitialized() && capi._is("RemoteConnectionProbe", "False")
        via: [capi-cluster-connection]
      # One control plane Machine runs `kubeadm init`, and the others join it.
      - name: first-control-plane-machine
        of:
          - use: capi._owningMachine
          - where: capi._isControlPlane() && !has(object.spec.bootstrap.dataSecretName)
          - use: capi._namedCluster
          - where: "!capi.controlPlaneInitialized()"
          - use: capi._controlPlaneMachines
        none: has(object.spec.bootstrap.dataSecretName)
        via: [capi-machine-infrastructure, capi-machine-infrastructure-health, capi-machine-node]
      - name: secrets
        of:
          - ref:
              kind: Secret
              from: object.spec.files.map(f, f.contentFrom.secret.name) + object.spec.users.map(u, u.passwdFrom.secret.name)
        all: true
        # A missing key has other words. Before 1.14 only the older condition gives the error.
        says: >-
          capi._message("DataSecretAvailable", "secret not found") ||
          object.status.deprecated.v1beta1.conditions.exists(c, c.type == "DataSecretAvailable" && c.message.contains("secret not found"))

  # Control plane providers

  - name: capi-control-plane-owner
    waiter: "*ControlPlane.controlplane.cluster.x-k8s.io"
    while: '!deleting() && !capi._initialized() && !capi._ownedBy(object, ["Cluster"])'
    needs:
      - name: owner-reference
        of: [{referencedBy: {kind: Cluster.cluster.x-k8s.io, from: object.spec.controlPlaneRef}}]
        any: capi._ownedBy(waiter, ["Cluster"])
        via: [capi-cluster-unpaused]
        hint: A provider leaves a control plane alone until the Cluster that names it in spec.controlPlaneRef has made itself its owner.

  - name: capi-control-plane-unpaused
    waiter: "*ControlPlane.controlplane.cluster.x-k8s.io"
    while: capi._ownedBy(object, ["Cluster"]) && (deleting() || !capi._initialized() || capi._looksPaused())
    needs:
      - {use: capi._owningClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}

  - name: capi-control-plane-start
    waiter: KubeadmControlPlane.controlplane.cluster.x-k8s.io
    while: capi._ownedBy(object, ["Cluster"]) && !deleting() && (!capi._kubeadmInitialized() || capi._makesMachines())
    needs:
      - {use: capi._owningClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - name: template
        of:
          - union:
              - [{ref: {kind: "*Template.infrastructure.cluster.x-k8s.io", from: capi._kubeadmTemplate()}}]
              - [{ref: {kind: "*Template.vmware.infrastructure.cluster.x-k8s.io", from: capi._kubeadmTemplate()}}]
        all: true
        says: >-
          capi._saysNoTemplate() &&
          capi._isOurGroup(capi._isOlder()
            ? object.spec.machineTemplate.infrastructureRef.apiVersion : object.spec.machineTemplate.spec.infrastructureRef.apiGroup)
      - name: cluster-infrastructure
        of: [{use: capi._owningCluster}]
        any: capi.infrastructureReady()
        says: >-
          capi._message("ControlPlaneComponentsHealthy", "Waiting for Cluster status.infrastructureReady") &&
          !capi._hasTriedCertificates()
        via: [capi-cluster-infrastructure]
        grace: 25s
      - name: endpoint
        of: [{use: capi._owningCluster}, {where: capi.infrastructureReady()}]
        all: object.spec.controlPlaneEndpoint.host != "" && object.spec.controlPlaneEndpoint.port != 0
        says: >-
          capi._message("ControlPlaneComponentsHealthy", "Waiting for Cluster spec.controlPlaneEndpoint") &&
          !capi._isNot("CertificatesAvailable")
        via: []
        hint: The Cluster has no spec.controlPlaneEndpoint. Set its host and port there or on the infrastructure cluster.
        grace: 25s

  - name: capi-control-plane-machines
    waiter: "*ControlPlane.controlplane.cluster.x-k8s.io"
    while: >-
      capi._ownedBy(object, ["Cluster"]) && !deleting() && object.status.replicas > 0 &&
      (!capi._initialized() || !capi._settled() || capi._is("Available", "False"))
    needs:
      - {use: capi._owningClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - {use: capi._machinesUp, name: machines}

  - name: capi-control-plane-delete-workers
    waiter: KubeadmControlPlane.controlplane.cluster.x-k8s.io
    while: deleting() && capi._reason(object, "Deleting", ["WaitingForWorkersDeletion"])
    needs:
      - {use: capi._owningClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - name: deletion-of-workers
        of:
          - use: capi._owningCluster
          - union:
              - [{use: capi._members, with: {kind: MachinePool.cluster.x-k8s.io}}]
              - - {use: capi._members, with: {kind: Machine.cluster.x-k8s.io}}
                - where: '!object.metadata.ownerReferences.exists(r, r.kind == "KubeadmControlPlane")'
        # The control plane deletes none of them itself.
        none: true
        says: capi._reason(object, "Deleting", ["WaitingForWorkersDeletion"])
        grace: 35s

  - name: capi-control-plane-delete
    waiter: "*ControlPlane.controlplane.cluster.x-k8s.io"
    while: capi._ownedBy(object, ["Cluster"]) && capi._deleting("WaitingForMachineDeletion")
    needs:
      - {use: capi._owningClusterUnpaused, name: unpause}
      - {use: capi._noPauseAnnotation, name: no-pause-annotation}
      - {use: capi._childrenGone, with: {kind: Machine.cluster.x-k8s.io}, name: deletion-of-machines, grace: 35s}

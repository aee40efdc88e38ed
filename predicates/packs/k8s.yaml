# Kubernetes: Pods, workloads, claims, Services and drains that do not start or do not end.
#
# Each wait restates what the scheduler, the kubelet or a controller of kube-controller-manager waits for. What an
# object says in its own status or Events needs no wait.
version: 1

predicates:
  k8s._pending: '!deleting() && object.status.phase == "Pending"'
  k8s._finished: object.status.phase in ["Succeeded", "Failed"]
  k8s._ready: condition("Ready").status == "True"
  k8s._podUp: k8s._finished() || !deleting() && k8s._ready()
  k8s._scaled: object.status.replicas == object.spec.replicas && object.status.readyReplicas >= object.spec.replicas
  k8s._rolledOut: k8s._scaled() && object.status.updatedReplicas >= object.spec.replicas
  # A claim of a class that binds late is rightly Pending until the scheduler has picked a Node.
  k8s._beingProvisioned: hasAnnotation("volume.kubernetes.io/selected-node") || hasAnnotation("volume.kubernetes.io/storage-provisioner")
  k8s._className: >-
    hasAnnotation("volume.beta.kubernetes.io/storage-class")
    ? annotation("volume.beta.kubernetes.io/storage-class") : object.spec.storageClassName
  k8s._isClassless: 'k8s._className() == ""'
  k8s._namedClaims: object.spec.volumes.map(v, v.persistentVolumeClaim.claimName)
  k8s._ephemeralClaims: object.spec.volumes.filter(v, has(v.ephemeral)).map(v, object.metadata.name + "-" + v.name)
  k8s._isShutDown: deleting() && has(object.metadata.deletionGracePeriodSeconds) && object.metadata.deletionGracePeriodSeconds == 0

mappers:
  k8s._claims: [{ref: {kind: PersistentVolumeClaim, from: k8s._namedClaims() + k8s._ephemeralClaims()}}]
  k8s._class: [{ref: {kind: StorageClass.storage.k8s.io, from: k8s._className()}}]
  # A need that ends here blames its waiter, for what the steps before have found.
  k8s._waiter(kind): [{ref: {kind: $kind, from: waiter.metadata.name, namespace: waiter.metadata.namespace}}]

waits:
  - name: k8s-pod-config
    waiter: Pod
    while: k8s._pending() || !deleting() && object.status.containerStatuses.exists(s, s.state.waiting.reason == "CreateContainerConfigError")
    needs:
      - name: config-maps
        of:
          - ref:
              kind: ConfigMap
              from: >-
                (object.spec.volumes.map(v, v.configMap) +
                 object.spec.volumes.map(v, v.projected.sources.map(s, s.configMap)).flatten() +
                 (object.spec.initContainers + object.spec.containers).map(c,
                   c.envFrom.map(e, e.configMapRef) + c.env.map(e, e.valueFrom.configMapKeyRef)).flatten()
                ).filter(r, !r.optional).map(r, r.name)
        all: true
        hint: Create it, or mark the reference `optional`.
      - name: secrets
        of:
          - ref:
              kind: Secret
              from: >-
                object.spec.volumes.filter(v, !v.secret.optional).map(v, v.secret.secretName) +
                (object.spec.volumes.map(v, v.projected.sources.map(s, s.secret)).flatten() +
                 (object.spec.initContainers + object.spec.containers).map(c,
                   c.envFrom.map(e, e.secretRef) + c.env.map(e, e.valueFrom.secretKeyRef)).flatten()
                ).filter(r, !r.optional).map(r, r.name)
        all: true
        hint: Create it, or mark the reference `optional`.

  - name: k8s-pod-claims
    waiter: Pod
    while: k8s._pending()
    needs:
      - name: claims
        of: [{use: k8s._claims}]
        all: >-
          !deleting() &&
          (object.status.phase == "Bound" ||
           object.status.phase != "Lost" && !k8s._isClassless() && !k8s._beingProvisioned() && !has(object.spec.volumeName) &&
           !waiter.status.conditions.exists(c, c.type == "PodScheduled" && c.message.contains("unbound immediate")))
      - name: storage-classes
        of: [{use: k8s._claims}, {where: k8s._pending() && !has(object.spec.volumeName)}, {use: k8s._class}]
        all: true

  - name: k8s-pod-scheduling
    waiter: Pod
    while: k8s._pending() && !has(object.spec.nodeName)
    needs:
      - name: no-scheduling-gates
        any: size(object.spec.schedulingGates) == 0
        hint: It has spec.schedulingGates. Whoever set them must remove them.
      - name: node
        any: condition("PodScheduled").status != "False" || size(object.spec.schedulingGates) > 0
        via: [k8s-pod-claims]
        hint: The scheduler finds no Node for it. If the message names a claim, look at that; otherwise compare its requests, selectors and tolerations with the Nodes.

  - name: k8s-pod-node
    waiter: Pod
    while: has(object.spec.nodeName) && !k8s._podUp()
    needs:
      - name: ready-node
        of: [{ref: {kind: Node, from: object.spec.nodeName}}]
        none: condition("Ready").status in ["False", "Unknown"]
        hint: Its Pods can neither start nor go until its kubelet is back, or the Node is deleted.

  - name: k8s-replica-set
    waiter: ReplicaSet.apps
    while: "!deleting() && object.status.replicas > 0 && !k8s._scaled()"
    needs:
      # It replaces a Pod as soon as that has finished or is being deleted.
      - {name: pods, of: [{children: {kind: Pod}}], all: k8s._finished() || deleting() || k8s._ready()}
      - {name: admission, any: 'condition("ReplicaFailure").status != "True"', via: []}

  - name: k8s-deployment-resumed
    waiter: Deployment.apps
    # A paused Deployment still scales, so too few Pods are no sign. Old ones are, and so is having no new one.
    while: >-
      !deleting() && object.spec.paused &&
      (object.status.updatedReplicas < object.status.replicas || object.status.updatedReplicas == 0 && object.spec.replicas > 0)
    needs:
      - name: resume
        any: "!object.spec.paused"
        hint: It is paused, so its latest template is not rolled out. `kubectl rollout resume` lets it go on.

  - name: k8s-deployment
    waiter: Deployment.apps
    while: "!deleting() && !k8s._rolledOut()"
    needs:
      - name: replica-sets
        of: [{children: {kind: ReplicaSet.apps}}]
        all: k8s._scaled()
      # No ReplicaSet counts the Pods that are being deleted.
      - name: end-of-old-pods
        of:
          - where: object.spec.strategy.type == "Recreate"
          - children: {kind: ReplicaSet.apps}
          - where: object.spec.replicas == 0
          - children: {kind: Pod}
        all: k8s._finished()

  - name: k8s-stateful-set
    waiter: StatefulSet.apps
    # A Pod that is being deleted may still count as ready, but as neither current nor updated.
    while: >-
      !deleting() && object.status.replicas > 0 &&
      (!k8s._scaled() ||
       object.status.currentRevision != object.status.updateRevision &&
       object.status.currentReplicas + object.status.updatedReplicas < object.status.replicas)
    needs:
      # Its successor has the same name, so even a Pod that has finished is in the way.
      - {name: pods, of: [{children: {kind: Pod}}], all: "!deleting() && k8s._ready()"}

  - name: k8s-daemon-set
    waiter: DaemonSet.apps
    while: "!deleting() && object.status.numberReady < object.status.desiredNumberScheduled"
    needs:
      # A Pod keeps its place on the Node until it has both finished and been deleted.
      - {name: pods, of: [{children: {kind: Pod}}], all: "deleting() ? k8s._finished() : k8s._ready()"}

  - name: k8s-claim-class
    waiter: PersistentVolumeClaim
    while: k8s._pending() && !has(object.spec.volumeName)
    needs:
      - name: storage-class
        of: [{use: k8s._class}]
        all: true
        hint: Create the class, or a PersistentVolume that names it.

  - name: k8s-claim-volume
    waiter: PersistentVolumeClaim
    while: '!deleting() && object.status.phase in ["Pending", "Lost"]'
    needs:
      - name: volume
        of:
          - union:
              - - where: k8s._isClassless() || object.status.phase == "Lost" || has(object.spec.volumeName)
              # Its class should have had it bound by now.
              - - use: k8s._class
                - where: object.volumeBindingMode != "WaitForFirstConsumer" || "volume.kubernetes.io/selected-node" in waiter.metadata.annotations
                - {use: k8s._waiter, with: {kind: PersistentVolumeClaim}}
        none: true
        via: []
        hint: No volume is bound to it. Check that the provisioner of its class runs; without a class, a PersistentVolume must match it.

  - name: k8s-claim-delete
    waiter: PersistentVolumeClaim
    while: deleting() && "kubernetes.io/pvc-protection" in object.metadata.finalizers
    needs:
      - name: deletion-of-pods
        of: [{referencedBy: {kind: Pod, from: "k8s._namedClaims() + (k8s._isShutDown() ? [] : k8s._ephemeralClaims())"}}]
        # One that has finished counts too.
        none: has(object.spec.nodeName)
        via: [k8s-pod-node]
        hint: It uses a claim that is being deleted. The claim stays until this Pod is deleted, even if the Pod has finished.

  - name: k8s-service-pods
    waiter: Service
    while: '!deleting() && size(object.spec.selector) > 0 && object.spec.type != "ExternalName"'
    catchUp: false
    needs:
      - name: endpoints
        of: [{selects: {kind: Pod, selector: spec.selector}}, {where: "!k8s._finished()"}]
        any: k8s._ready() || waiter.spec.publishNotReadyAddresses
        hint: Its selector matches no Pod. Compare spec.selector with the labels of the Pods that should serve it.

  - name: k8s-service-address
    waiter: Service
    while: >-
      !deleting() && object.spec.type == "LoadBalancer" &&
      size(object.status.loadBalancer.ingress) == 0 && size(object.spec.externalIPs) == 0
    needs:
      - name: load-balancer
        any: size(object.status.loadBalancer.ingress) > 0
        hint: >-
          It is of type LoadBalancer, and has been given no address. Check that a cloud controller manager or another
          load balancer controller runs, and has an address to give.

  - name: k8s-ingress-services
    waiter: Ingress.networking.k8s.io
    while: "!deleting()"
    catchUp: false
    needs:
      - name: services
        of:
          - ref:
              kind: Service
              # With this port, the name is that of an annotation.
              from: >-
                ([object.spec.defaultBackend] + object.spec.rules.map(r, r.http.paths.map(p, p.backend)).flatten())
                .filter(b, b.service.port.name != "use-annotation").map(b, b.service.name)
        all: true

  - name: k8s-budget-drain
    waiter: PodDisruptionBudget.policy
    # Under `maxUnavailable`, Pods without a controller are not expected, and still cannot be evicted.
    while: "!deleting() && (object.status.expectedPods > 0 || object.status.currentHealthy > 0) && object.status.disruptionsAllowed == 0"
    catchUp: false
    needs:
      - name: eviction
        of:
          - selects: {kind: Pod, selector: spec.selector}
          # A drain leaves a DaemonSet's Pods alone, and a Pod that does not run can always be evicted.
          - where: >-
              !k8s._finished() && !deleting() && !k8s._pending() && !object.metadata.ownerReferences.exists(r, r.kind == "DaemonSet")
          # One that is not ready can be evicted if the budget says so, or is met without it.
          - where: >-
              k8s._ready() ||
              waiter.spec.unhealthyPodEvictionPolicy != "AlwaysAllow" &&
              (waiter.status.currentHealthy < waiter.status.desiredHealthy || waiter.status.desiredHealthy == 0)
          - ref: {kind: Node, from: object.spec.nodeName}
          - where: object.spec.unschedulable
          - {use: k8s._waiter, with: {kind: PodDisruptionBudget.policy}}
        none: true
        via: []
        hint: >-
          It allows no disruption, so its Pods cannot be evicted from a cordoned Node. Add a replica, or lower what the
          budget asks for.

# Kubernetes: Pods, Deployments, claims and Namespaces that do not start or do not go.
#
# Each wait restates what the scheduler, the kubelet or a controller of kube-controller-manager waits for.
version: 1

predicates:
  k8s._pending: '!deleting() && object.status.phase == "Pending"'
  k8s._finished: object.status.phase in ["Succeeded", "Failed"]
  k8s._podUp: k8s._finished() || !deleting() && condition("Ready").status == "True"
  k8s._scaled: object.status.replicas == object.spec.replicas && object.status.readyReplicas >= object.spec.replicas
  k8s._rolledOut: k8s._scaled() && object.status.updatedReplicas >= object.spec.replicas
  k8s._stopped(statuses): statuses.exists(s, has(s.state.waiting) && !(s.state.waiting.reason in ["ContainerCreating", "PodInitializing"]))
  # A claim of a class that binds late is rightly Pending until the scheduler has picked a Node.
  k8s._beingProvisioned: hasAnnotation("volume.kubernetes.io/selected-node") || hasAnnotation("volume.kubernetes.io/storage-provisioner")
  # The namespace controller lists the resources that are left, as in "pods. has 2 resource instances".
  k8s._mayHold(resource): >-
    !has(object.status.conditions) ||
    condition("NamespaceContentRemaining").message.contains(" " + resource + ". has ")

mappers:
  k8s._claims:
    - ref:
        kind: PersistentVolumeClaim
        from: >-
          object.spec.volumes.map(v, v.persistentVolumeClaim.claimName) +
          object.spec.volumes.filter(v, has(v.ephemeral)).map(v, object.metadata.name + "-" + v.name)
  k8s._class: [{ref: {kind: StorageClass.storage.k8s.io, from: object.spec.storageClassName}}]
  k8s._contents(kind, resource):
    - where: k8s._mayHold(resource)
    - lookup: {kind: $kind, fields: {metadata.namespace: object.metadata.name}, allNamespaces: true}

needs:
  k8s._pods:
    of: [{children: {kind: Pod}}]
    all: k8s._podUp()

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
           object.status.phase != "Lost" && object.spec.storageClassName != "" && !k8s._beingProvisioned() &&
           !waiter.status.conditions.exists(c, c.type == "PodScheduled" && c.message.contains("unbound immediate")))
      - name: storage-classes
        of: [{use: k8s._claims}, {where: k8s._pending()}, {use: k8s._class}]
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
        hint: No Node suits it. Compare its requests, selectors and tolerations with the Nodes.

  - name: k8s-pod-node
    waiter: Pod
    while: has(object.spec.nodeName) && !k8s._podUp()
    needs:
      - name: ready-node
        of: [{ref: {kind: Node, from: object.spec.nodeName}}]
        none: condition("Ready").status in ["False", "Unknown"]
        hint: Its Pods can neither start nor go until its kubelet is back, or the Node is deleted.

  - name: k8s-pod-containers
    waiter: Pod
    while: '!deleting() && !k8s._podUp() && condition("PodScheduled").status != "False"'
    needs:
      - name: containers
        any: >-
          object.status.phase == "Pending" &&
          !k8s._stopped(object.status.initContainerStatuses) && !k8s._stopped(object.status.containerStatuses) &&
          !passed(timestamp(object.metadata.creationTimestamp) + duration("5m"))
        via: [k8s-pod-config, k8s-pod-claims, k8s-pod-node]

  - name: k8s-replica-set
    waiter: ReplicaSet.apps
    while: "!deleting() && object.status.replicas > 0 && !k8s._scaled()"
    needs: [{use: k8s._pods, name: pods}]

  - name: k8s-deployment
    waiter: Deployment.apps
    while: "!deleting() && !k8s._rolledOut()"
    needs:
      - name: replica-sets
        of: [{children: {kind: ReplicaSet.apps}}]
        all: k8s._scaled()

  - name: k8s-stateful-set
    waiter: StatefulSet.apps
    while: "!deleting() && object.status.replicas > 0 && !k8s._scaled()"
    needs: [{use: k8s._pods, name: pods}]

  - name: k8s-daemon-set
    waiter: DaemonSet.apps
    while: "!deleting() && object.status.numberReady < object.status.desiredNumberScheduled"
    needs: [{use: k8s._pods, name: pods}]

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
              - - where: object.spec.storageClassName == "" || object.status.phase == "Lost" || has(object.spec.volumeName)
              # Back to the claim itself, if its class should have had it bound by now.
              - - use: k8s._class
                - where: object.volumeBindingMode != "WaitForFirstConsumer" || "volume.kubernetes.io/selected-node" in waiter.metadata.annotations
                - lookup:
                    kind: PersistentVolumeClaim
                    fields: {metadata.name: waiter.metadata.name, metadata.namespace: waiter.metadata.namespace}
                    allNamespaces: true
        none: true
        via: []
        hint: No volume is bound to it. Its events tell whether a provisioner has tried; without a class, a PersistentVolume must match it.

  - name: k8s-claim-delete
    waiter: PersistentVolumeClaim
    while: deleting() && "kubernetes.io/pvc-protection" in object.metadata.finalizers
    needs:
      - name: deletion-of-pods
        of: [{referencedBy: {kind: Pod, from: "object.spec.volumes.map(v, v.persistentVolumeClaim.claimName)"}}]
        none: has(object.spec.nodeName) && !k8s._finished()
        via: [k8s-pod-node]
        hint: It uses a claim that is being deleted, which stays until this Pod is gone.

  # For any other kind, the Namespace's own conditions name the resource and the finalizer.
  - name: k8s-namespace-delete
    waiter: Namespace
    while: deleting()
    needs:
      - name: deletion-of-contents
        of:
          - union:
              - [{use: k8s._contents, with: {kind: Pod, resource: pods}}]
              - [{use: k8s._contents, with: {kind: PersistentVolumeClaim, resource: persistentvolumeclaims}}]
              - [{use: k8s._contents, with: {kind: ConfigMap, resource: configmaps}}]
              - [{use: k8s._contents, with: {kind: Service, resource: services}}]
        none: deleting()

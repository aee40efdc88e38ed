# Each test is named after the wait that it is about.
version: 1
packs: [k8s]
tests:
  - name: "k8s-pod-config: every kind of reference, but no optional one"
    given:
      - apiVersion: v1
        kind: Pod
        metadata: {namespace: a, name: p}
        spec:
          volumes:
            - {configMap: {name: optional, optional: true}}
            - {secret: {secretName: volume}}
            - {projected: {sources: [{configMap: {name: projected}}]}}
          initContainers: [{envFrom: [{configMapRef: {name: env}}]}]
          containers: [{env: [{value: plain}, {valueFrom: {secretKeyRef: {name: key}}}]}]
        status: &pending {phase: Pending}
    steps:
      - {create: {apiVersion: v1, kind: ConfigMap, metadata: {namespace: a, name: projected}}, blocked: {Pod/a/p: [config-maps, secrets]}}
      - {create: {apiVersion: v1, kind: ConfigMap, metadata: {namespace: a, name: env}}, blocked: {Pod/a/p: [secrets]}}
      - {create: {apiVersion: v1, kind: Secret, metadata: {namespace: a, name: volume}}, blocked: {Pod/a/p: [secrets]}}
      - {create: {apiVersion: v1, kind: Secret, metadata: {namespace: a, name: key}}, expect: [Pod/a/p]}

  - name: "k8s-pod-claims, k8s-claim-class and k8s-claim-volume: a claim that binds late is Pending for no fault until a Node is picked"
    steps:
      - create: &user {apiVersion: v1, kind: Pod, metadata: {namespace: a, name: p}, spec: {volumes: [{persistentVolumeClaim: {claimName: c}}]}, status: *pending}
        blocked: {Pod/a/p: [claims, storage-classes]}
      - create: &claim {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: a, name: c, finalizers: [kubernetes.io/pvc-protection]}, spec: {storageClassName: s}, status: *pending}
        blocked: {Pod/a/p: [storage-classes], PersistentVolumeClaim/a/c: [storage-class]}
      - create: {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: s}, volumeBindingMode: WaitForFirstConsumer}
        blocked: {Pod/a/p: [], PersistentVolumeClaim/a/c: []}
      - patch: PersistentVolumeClaim/a/c
        with: {metadata: {annotations: {volume.kubernetes.io/selected-node: n}}}
        blocked: {Pod/a/p: [claims], PersistentVolumeClaim/a/c: [volume]}
      - {patch: PersistentVolumeClaim/a/c, with: {status: {phase: Bound}}, expect: [Pod/a/p]}

  - name: "k8s-claim-volume: without a class, or with one that binds at once"
    given:
      - {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: s}, volumeBindingMode: Immediate}
    steps:
      - {create: *claim, blocked: {PersistentVolumeClaim/a/c: [volume]}}
      - {patch: PersistentVolumeClaim/a/c, with: {spec: {storageClassName: ""}}, blocked: {PersistentVolumeClaim/a/c: [volume]}}

  - name: "k8s-claim-delete: a claim stays while a Pod uses it"
    given: [*user, *claim]
    steps:
      - {patch: Pod/a/p, with: {spec: {nodeName: n}}}
      - {patch: PersistentVolumeClaim/a/c, with: {metadata: &deleting {deletionTimestamp: "2000-01-01T00:00:00Z"}}, blocked: {PersistentVolumeClaim/a/c: [deletion-of-pods]}}
      - {patch: Pod/a/p, with: {status: {phase: Succeeded}}, blocked: {PersistentVolumeClaim/a/c: [deletion-of-pods]}}
      - {delete: Pod/a/p, expect: [PersistentVolumeClaim/a/c]}

  - name: "k8s-pod-scheduling and k8s-pod-node: from the gate to a Node that fails"
    given:
      - {apiVersion: v1, kind: Node, metadata: {name: n}, status: {conditions: &ready [{type: Ready, status: "True"}]}}
    steps:
      - create:
          apiVersion: v1
          kind: Pod
          metadata: {namespace: a, name: p, creationTimestamp: "2000-01-01T00:00:00Z"}
          spec: {schedulingGates: [{name: quota}]}
          status: {phase: Pending, conditions: [{type: PodScheduled, status: "False"}]}
        blocked: {Pod/a/p: [no-scheduling-gates]}
      - {patch: Pod/a/p, with: {spec: {schedulingGates: null}}, blocked: {Pod/a/p: [node]}}
      - {patch: Pod/a/p, with: {spec: {nodeName: n}, status: {conditions: null, containerStatuses: [{state: {waiting: {reason: ContainerCreating}}}]}}, blocked: {Pod/a/p: []}}
      - {patch: Node/n, with: {status: {conditions: [{type: Ready, status: Unknown}]}}, blocked: {Pod/a/p: [ready-node]}}
      - {patch: Pod/a/p, with: {status: {phase: Succeeded}}, blocked: {Pod/a/p: []}}

  - name: "k8s-deployment, k8s-replica-set, k8s-stateful-set and k8s-daemon-set: each waits for what it owns"
    given:
      - {apiVersion: apps/v1, kind: Deployment, metadata: {namespace: a, name: d, uid: d}, spec: &one {replicas: 1}}
      - {apiVersion: apps/v1, kind: ReplicaSet, metadata: {namespace: a, name: r, uid: r, ownerReferences: [{uid: d}]}, spec: *one, status: *one}
      - {apiVersion: apps/v1, kind: StatefulSet, metadata: {namespace: a, name: s, uid: s}, spec: *one, status: *one}
      - {apiVersion: apps/v1, kind: DaemonSet, metadata: {namespace: a, name: e, uid: e}, status: {desiredNumberScheduled: 1}}
    steps:
      - create: {apiVersion: v1, kind: Pod, metadata: {namespace: a, name: p, ownerReferences: [{uid: r}, {uid: s}, {uid: e}]}}
        blocked: {Deployment/a/d: [replica-sets], ReplicaSet/a/r: [pods], StatefulSet/a/s: [pods], DaemonSet/a/e: [pods]}
      - {patch: Pod/a/p, with: {status: {conditions: *ready}}, expect: [ReplicaSet/a/r, StatefulSet/a/s, DaemonSet/a/e]}
      - {patch: ReplicaSet/a/r, with: {status: {readyReplicas: 1}}, expect: [Deployment/a/d]}

  - name: "k8s-deployment-resumed: a pause matters once the template has changed"
    steps:
      - create: {apiVersion: apps/v1, kind: Deployment, metadata: {namespace: a, name: d}, spec: {replicas: 1, paused: true}, status: {replicas: 1, readyReplicas: 1, updatedReplicas: 1}}
        blocked: {Deployment/a/d: []}
      - {patch: Deployment/a/d, with: {status: {updatedReplicas: null}}, blocked: {Deployment/a/d: [resume]}}

  - name: "k8s-ingress-services, k8s-service-pods and k8s-service-address: from the outside to a Pod"
    steps:
      - create:
          apiVersion: networking.k8s.io/v1
          kind: Ingress
          metadata: {namespace: a, name: i}
          spec: {rules: [{http: {paths: [{backend: {service: {name: s}}}, {backend: {service: {name: redirect, port: {name: use-annotation}}}}]}}]}
        blocked: {Ingress/a/i: [services]}
      - create: {apiVersion: v1, kind: Service, metadata: {namespace: a, name: s}, spec: {type: LoadBalancer, selector: &web {app: web}}}
        blocked: {Ingress/a/i: [], Service/a/s: [endpoints, load-balancer]}
      - create: &serving {apiVersion: v1, kind: Pod, metadata: {namespace: a, name: p, labels: *web}, spec: {nodeName: n}, status: {conditions: *ready}}
        blocked: {Service/a/s: [load-balancer]}
      - {patch: Service/a/s, with: {status: {loadBalancer: {ingress: [{ip: 192.0.2.1}]}}}, blocked: {Service/a/s: []}}

  - name: "k8s-budget-drain: a budget that allows nothing is in the way only on a cordoned Node"
    given: [*serving, {apiVersion: v1, kind: Node, metadata: {name: n}}]
    steps:
      - create: {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {namespace: a, name: b}, spec: {selector: {matchLabels: *web}}, status: {expectedPods: 1}}
        blocked: {PodDisruptionBudget/a/b: []}
      - {patch: Node/n, with: {spec: {unschedulable: true}}, blocked: {PodDisruptionBudget/a/b: [eviction]}}

  - name: "k8s-budget-drain: the Pods that it does not protect"
    given:
      - *serving
      - &cordoned {apiVersion: v1, kind: Node, metadata: {name: n}, spec: {unschedulable: true}}
      - &budget {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {namespace: a, name: b}, spec: {selector: {matchLabels: *web}}, status: {expectedPods: 2, desiredHealthy: 1}}
    steps:
      - {patch: Pod/a/p, with: {status: {phase: Pending, conditions: null}}, blocked: &free {PodDisruptionBudget/a/b: []}}
      - {patch: Pod/a/p, with: {status: {phase: Running}}, blocked: &held {PodDisruptionBudget/a/b: [eviction]}}
      - {patch: PodDisruptionBudget/a/b, with: {status: {currentHealthy: 1}}, blocked: *free}
      - {patch: PodDisruptionBudget/a/b, with: {spec: {unhealthyPodEvictionPolicy: AlwaysAllow}, status: {currentHealthy: 0}}, blocked: *free}
      - {patch: Pod/a/p, with: {status: {conditions: *ready}}, blocked: *held}
      - {patch: Pod/a/p, with: {metadata: {ownerReferences: [{kind: DaemonSet, name: d}]}}, blocked: *free}

  - name: "k8s-budget-drain: a Pod without a controller"
    given: [*serving, *cordoned, *budget]
    steps:
      - {patch: PodDisruptionBudget/a/b, with: {status: {expectedPods: 0, desiredHealthy: 0, currentHealthy: 1}}, blocked: *held}

  - name: "k8s-replica-set, k8s-stateful-set and k8s-daemon-set: each has its own view of a Pod that ends"
    given:
      - {apiVersion: apps/v1, kind: ReplicaSet, metadata: {namespace: a, name: r, uid: r}, spec: *one, status: *one}
      - &statefulSet {apiVersion: apps/v1, kind: StatefulSet, metadata: {namespace: a, name: s, uid: s}, spec: *one, status: *one}
      - {apiVersion: apps/v1, kind: DaemonSet, metadata: {namespace: a, name: e, uid: e}, status: {desiredNumberScheduled: 1}}
    steps:
      - create: &owned {apiVersion: v1, kind: Pod, metadata: {namespace: a, name: p, ownerReferences: [{uid: r}, {uid: s}, {uid: e}]}, status: {phase: Failed}}
        blocked: {ReplicaSet/a/r: [], StatefulSet/a/s: [pods], DaemonSet/a/e: [pods]}
      - {patch: Pod/a/p, with: {metadata: *deleting}, blocked: {ReplicaSet/a/r: [], StatefulSet/a/s: [pods], DaemonSet/a/e: []}}
      - {patch: Pod/a/p, with: {status: {phase: Running}}, blocked: {ReplicaSet/a/r: [], StatefulSet/a/s: [pods], DaemonSet/a/e: [pods]}}

  - name: "k8s-stateful-set: an update stops at a Pod that is ready and does not go"
    given: [*statefulSet, *owned]
    steps:
      - {patch: Pod/a/p, with: {metadata: *deleting, status: {phase: Running, conditions: *ready}}}
      - {patch: StatefulSet/a/s, with: {status: {readyReplicas: 1, currentRevision: old, updateRevision: new}}, blocked: {StatefulSet/a/s: [pods]}}

  - name: "k8s-deployment: only Recreate waits for the old Pods to end"
    given:
      - {apiVersion: apps/v1, kind: Deployment, metadata: {namespace: a, name: d, uid: d}, spec: *one}
      - {apiVersion: apps/v1, kind: ReplicaSet, metadata: {namespace: a, name: r, uid: r, ownerReferences: [{uid: d}]}, spec: {replicas: 0}}
      - *owned
    steps:
      - {patch: Pod/a/p, with: {metadata: *deleting, status: {phase: Running}}, blocked: {Deployment/a/d: []}}
      - {patch: Deployment/a/d, with: {spec: {strategy: {type: Recreate}}}, blocked: {Deployment/a/d: [end-of-old-pods]}}
      - {patch: Pod/a/p, with: {status: {phase: Succeeded}}, expect: [Deployment/a/d]}

  - name: "k8s-deployment-resumed: a pause stops no scaling, but does keep old Pods"
    steps:
      - create: {apiVersion: apps/v1, kind: Deployment, metadata: {namespace: a, name: d}, spec: {replicas: 2, paused: true}, status: {replicas: 1, updatedReplicas: 1}}
        blocked: {Deployment/a/d: []}
      - {patch: Deployment/a/d, with: {status: {replicas: 3, updatedReplicas: 2}}, blocked: {Deployment/a/d: [resume]}}

  - name: "k8s-claim-delete: a Pod that has shut down lets its ephemeral claim go"
    given:
      - {apiVersion: v1, kind: Pod, metadata: {namespace: a, name: p}, spec: {nodeName: n, volumes: [{name: v, ephemeral: {}}]}}
    steps:
      - create: {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: a, name: p-v, deletionTimestamp: "2000-01-01T00:00:00Z", finalizers: [kubernetes.io/pvc-protection]}}
        blocked: {PersistentVolumeClaim/a/p-v: [deletion-of-pods]}
      - {patch: Pod/a/p, with: {metadata: {deletionTimestamp: "2000-01-01T00:00:00Z", deletionGracePeriodSeconds: 30}}, blocked: {PersistentVolumeClaim/a/p-v: [deletion-of-pods]}}
      - {patch: Pod/a/p, with: {metadata: {deletionGracePeriodSeconds: 0}}, expect: [PersistentVolumeClaim/a/p-v]}

  - name: "k8s-pod-claims: a claim that names its volume needs no class, and must be bound first"
    given: [*user, *claim]
    steps:
      - {patch: PersistentVolumeClaim/a/c, with: {spec: {volumeName: v}}, blocked: {Pod/a/p: [claims]}}

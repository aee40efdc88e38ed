# Each test is named after the wait that it is about.
version: 1
packs: [capi]
tests:
  - name: "capi-cluster-unpaused: by spec.paused, and by the annotation"
    steps:
      - create: {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: a, name: c}, spec: {paused: true}, status: &up {initialization: {infrastructureProvisioned: true}, conditions: [{type: ControlPlaneInitialized, status: "True"}]}}
        blocked: {Cluster/a/c: [unpause]}
      - patch: Cluster/a/c
        with: {spec: {paused: null}, metadata: {annotations: {cluster.x-k8s.io/paused: ""}}, status: {conditions: [{type: ControlPlaneInitialized, status: "True"}, {type: Paused, status: "True"}]}}
        blocked: {Cluster/a/c: [no-pause-annotation]}
      - {patch: Cluster/a/c, with: {metadata: {annotations: null}}, fires: [capi-cluster-unpaused], expect: [Cluster/a/c]}

  - name: "capi-cluster-class, capi-cluster-topology and capi-class-templates: in v1beta2"
    steps:
      - create: {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: a, name: c}, spec: {topology: {classRef: {name: k, namespace: classes}}}}
        blocked: {Cluster/a/c: [cluster-class, topology]}
      - create:
          apiVersion: cluster.x-k8s.io/v1beta2
          kind: ClusterClass
          metadata: {namespace: classes, name: k, generation: 1}
          spec: {workers: {machineDeployments: [{bootstrap: {templateRef: &configTemplate {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate, name: t}}}]}}
        blocked: {Cluster/a/c: [cluster-class, topology], ClusterClass/classes/k: [templates]}
      - create: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate, metadata: {namespace: classes, name: t}}
        expect: [ClusterClass/classes/k]
      - {patch: ClusterClass/classes/k, with: {status: {observedGeneration: 1}}, expect: [Cluster/a/c], blocked: {Cluster/a/c: [topology]}}
      - patch: Cluster/a/c
        with: {status: {conditions: [{type: TopologyReconciled, status: "False", reason: ReconcileFailed, message: failed to retrieve ClusterClass classes/k}]}}
        blocked: {Cluster/a/c: []}

  - name: "capi-cluster-class and capi-class-templates: in v1beta1"
    given:
      - {apiVersion: cluster.x-k8s.io/v1beta1, kind: Cluster, metadata: {namespace: a, name: c}, spec: {topology: {class: k, classNamespace: classes}}}
    steps:
      - create: {apiVersion: cluster.x-k8s.io/v1beta1, kind: ClusterClass, metadata: {namespace: classes, name: k, generation: 1}, spec: {workers: {machineDeployments: [{template: {bootstrap: {ref: *configTemplate}}}]}}}
        blocked: {ClusterClass/classes/k: [templates]}
      - {patch: ClusterClass/classes/k, with: {status: {observedGeneration: 1}}, expect: [Cluster/a/c]}

  - name: "capi-class-late-template: only a template that came after the error, and that the class has not adopted, was missed"
    steps:
      - create:
          apiVersion: cluster.x-k8s.io/v1beta2
          kind: ClusterClass
          metadata: {namespace: a, name: k, generation: 1}
          spec: {workers: {machineDeployments: [{bootstrap: {templateRef: *configTemplate}}]}}
          status: {observedGeneration: 1, conditions: [{type: RefVersionsUpToDate, status: Unknown, lastTransitionTime: "2000-01-02T00:00:00Z"}]}
        missed: []
      - create: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate, metadata: {namespace: a, name: t, creationTimestamp: "2000-01-01T00:00:00Z"}}
        missed: []
      - delete: KubeadmConfigTemplate/a/t
      - create: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate, metadata: {namespace: a, name: t, creationTimestamp: "2000-01-03T00:00:00Z"}}
        missed: [ClusterClass/a/k]
      - patch: KubeadmConfigTemplate/a/t
        with: {metadata: {ownerReferences: [{apiVersion: cluster.x-k8s.io/v1beta2, kind: ClusterClass, name: k}]}}
        missed: []

  - name: "capi-cluster-infrastructure, capi-infra-cluster-owner and capi-infra-cluster-unpaused: a provider of the older contract"
    given:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Cluster
        metadata: {namespace: a, name: c}
        spec: {paused: true, infrastructureRef: &infraCluster {apiGroup: infrastructure.cluster.x-k8s.io, kind: AWSCluster, name: i}}
        status: {conditions: [{type: ControlPlaneInitialized, status: "True"}]}
    steps:
      - create: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSCluster, metadata: {namespace: a, name: i}}
        blocked: {AWSCluster/a/i: [owner-reference], Cluster/a/c: [unpause, infrastructure]}
      - patch: AWSCluster/a/i
        with: {metadata: {ownerReferences: &ofCluster [{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, name: c}]}}
        blocked: {AWSCluster/a/i: [unpause]}
      - {patch: Cluster/a/c, with: {spec: {paused: null}}, expect: [AWSCluster/a/i]}
      - {patch: AWSCluster/a/i, with: {status: {ready: true}}, expect: [Cluster/a/c]}

  - name: "capi-cluster-infrastructure-health, capi-cluster-control-plane-health and capi-cluster-connection: what fails later"
    given:
      - {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: a, name: c}, spec: {infrastructureRef: *infraCluster, controlPlaneRef: &controlPlane {apiGroup: controlplane.cluster.x-k8s.io, kind: KubeadmControlPlane, name: p}}, status: *up}
    steps:
      - patch: Cluster/a/c
        with:
          status:
            conditions:
              - {type: ControlPlaneInitialized, status: "True"}
              - {type: InfrastructureReady, status: "False"}
              - {type: ControlPlaneAvailable, status: "False"}
              - {type: RemoteConnectionProbe, status: "False"}
        blocked: {Cluster/a/c: [healthy-infrastructure, available-control-plane, connection]}

  - name: "capi-cluster-control-plane, capi-control-plane-owner, capi-control-plane-start and capi-control-plane-machines: a control plane comes up"
    given:
      - {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: a, name: c}, spec: {controlPlaneRef: *controlPlane}}
    steps:
      - create:
          apiVersion: controlplane.cluster.x-k8s.io/v1beta2
          kind: KubeadmControlPlane
          metadata: {namespace: a, name: p, uid: p}
          spec: {replicas: 1, machineTemplate: {spec: {infrastructureRef: &machineTemplate {apiGroup: infrastructure.cluster.x-k8s.io, kind: AWSMachineTemplate, name: t}}}}
        blocked: {KubeadmControlPlane/a/p: [owner-reference], Cluster/a/c: [control-plane]}
      - {patch: KubeadmControlPlane/a/p, with: {metadata: {ownerReferences: *ofCluster}}, blocked: {KubeadmControlPlane/a/p: [template, cluster-infrastructure]}}
      - create: &aMachineTemplate {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSMachineTemplate, metadata: {namespace: a, name: t}}
      - {patch: Cluster/a/c, with: {status: {initialization: {infrastructureProvisioned: true}}}, blocked: {KubeadmControlPlane/a/p: [endpoint]}}
      - {patch: Cluster/a/c, with: {spec: {controlPlaneEndpoint: {host: h, port: 6443}}}, expect: [KubeadmControlPlane/a/p]}
      - create: {apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine, metadata: {namespace: a, name: m, ownerReferences: &ofControlPlane [{apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlane, name: p, uid: p, controller: true}]}}
      - {patch: KubeadmControlPlane/a/p, with: {status: {replicas: 1}}, blocked: {KubeadmControlPlane/a/p: [machines]}}
      - {patch: Machine/a/m, with: {status: {nodeRef: {name: n}}}, expect: [KubeadmControlPlane/a/p]}
      - {patch: KubeadmControlPlane/a/p, with: {status: {initialization: {controlPlaneInitialized: true}}}, fires: [capi-cluster-control-plane]}

  - name: "capi-cluster-first-node: only a control plane Machine counts"
    given:
      - {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: a, name: c}}
    steps:
      - create: {apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine, metadata: {namespace: a, name: m, labels: &member {cluster.x-k8s.io/cluster-name: c}}, status: {nodeRef: {name: n}}}
        blocked: {Cluster/a/c: [control-plane-node]}
      - {patch: Machine/a/m, with: {metadata: {labels: {cluster.x-k8s.io/control-plane: ""}}}, expect: [Cluster/a/c]}

  - name: "capi-cluster-delete-workers, capi-cluster-delete-control-plane and capi-cluster-delete-infrastructure: one stage at a time"
    given:
      - {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: a, name: c}, spec: {infrastructureRef: *infraCluster, controlPlaneRef: *controlPlane}, status: *up}
      - {apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineDeployment, metadata: {namespace: a, name: d, labels: *member}}
      - {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlane, metadata: {namespace: a, name: p}}
      - {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSCluster, metadata: {namespace: a, name: i}}
    steps:
      - patch: Cluster/a/c
        with: {metadata: &deleting {deletionTimestamp: "2000-01-01T00:00:00Z"}, status: {conditions: [{type: Deleting, status: "True", reason: WaitingForWorkersDeletion}]}}
        blocked: {Cluster/a/c: [deletion-of-workers]}
      - {delete: MachineDeployment/a/d, expect: [Cluster/a/c]}
      - patch: Cluster/a/c
        with: {status: {conditions: [{type: Deleting, status: "True", reason: WaitingForControlPlaneDeletion}]}}
        blocked: {Cluster/a/c: [deletion-of-control-plane]}
      - {delete: KubeadmControlPlane/a/p, expect: [Cluster/a/c]}
      - patch: Cluster/a/c
        with: {status: &awaitsInfrastructure {conditions: [{type: Deleting, status: "True", reason: WaitingForInfrastructureDeletion}]}}
        blocked: {Cluster/a/c: [deletion-of-infrastructure]}
      - {delete: AWSCluster/a/i, expect: [Cluster/a/c]}

  - name: "capi-unpaused, capi-infra-machine-unpaused, capi-config-unpaused and capi-control-plane-unpaused: all that says Paused is woken, in either version"
    given:
      - &pausedCluster {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: a, name: c}, spec: {paused: true}, status: *up}
      - apiVersion: cluster.x-k8s.io/v1beta1
        kind: Machine
        metadata: {namespace: a, name: m}
        spec: &bootstrapped {clusterName: c, providerID: id, bootstrap: {dataSecretName: s}}
        status: {observedGeneration: 1, infrastructureReady: true, nodeRef: {name: n}, v1beta2: {conditions: &paused [{type: Paused, status: "True"}]}}
      - {apiVersion: cluster.x-k8s.io/v1beta1, kind: Machine, metadata: {namespace: a, name: unaware}, spec: *bootstrapped, status: {observedGeneration: 1, infrastructureReady: true, nodeRef: {name: o}}}
      - {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSMachine, metadata: {namespace: a, name: i, ownerReferences: &ofMachine [{apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine, name: m}]}, status: {ready: true, conditions: *paused}}
      - {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfig, metadata: {namespace: a, name: b, ownerReferences: *ofMachine}, status: {ready: true, dataSecretName: s, conditions: *paused}}
      - {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: TalosControlPlane, metadata: {namespace: a, name: p, ownerReferences: *ofCluster}, status: {initialized: true, conditions: *paused}}
    steps:
      - {patch: Cluster/a/c, with: {spec: {paused: null}}, expect: [Machine/a/m, AWSMachine/a/i, KubeadmConfig/a/b, TalosControlPlane/a/p]}

  - name: "capi-machine-bootstrap, capi-machine-infrastructure, capi-infra-machine, capi-config and capi-machine-node: a worker comes up"
    given:
      - {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: a, name: c}, spec: {controlPlaneRef: *controlPlane}}
      - &machine
        apiVersion: cluster.x-k8s.io/v1beta2
        kind: Machine
        metadata: {namespace: a, name: m, labels: *member}
        spec:
          clusterName: c
          infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AWSMachine, name: i}
          bootstrap: {configRef: &config {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfig, name: b}}
        status: {observedGeneration: 1}
    steps:
      - create: &infraMachine {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSMachine, metadata: {namespace: a, name: i, ownerReferences: *ofMachine}}
        blocked: {AWSMachine/a/i: [cluster-infrastructure, bootstrap-data], Machine/a/m: [bootstrap-data, infrastructure]}
      - create: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfig, metadata: {namespace: a, name: b, ownerReferences: *ofMachine}, spec: {files: [{path: inline}, {contentFrom: {secret: {name: file}}}]}}
        blocked: {KubeadmConfig/a/b: [cluster-infrastructure, control-plane, secrets]}
      - {patch: Cluster/a/c, with: {status: *up}, blocked: {KubeadmConfig/a/b: [secrets], AWSMachine/a/i: [bootstrap-data]}}
      - {create: {apiVersion: v1, kind: Secret, metadata: {namespace: a, name: file}}, expect: [KubeadmConfig/a/b]}
      - {patch: KubeadmConfig/a/b, with: {status: {initialization: {dataSecretCreated: true}, dataSecretName: s}}, expect: [Machine/a/m]}
      - {patch: Machine/a/m, with: {spec: {bootstrap: {dataSecretName: s}}}, expect: [AWSMachine/a/i]}
      - {patch: AWSMachine/a/i, with: {status: {ready: true}}, blocked: {Machine/a/m: [provider-id]}}
      - {patch: AWSMachine/a/i, with: {spec: {providerID: id}}, expect: [Machine/a/m]}
      - {patch: Machine/a/m, with: {spec: {providerID: id}, status: {initialization: {infrastructureProvisioned: true}}}, blocked: {Machine/a/m: [node]}}
      - {in: Cluster/a/c, create: {apiVersion: v1, kind: Node, metadata: {name: n}, spec: {providerID: id}}, expect: [Machine/a/m]}

  - name: "capi-config: the second control plane Machine waits for the first"
    given:
      - {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: a, name: c}, status: {initialization: {infrastructureProvisioned: true}}}
      - {apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine, metadata: {namespace: a, name: m, labels: &leader {cluster.x-k8s.io/cluster-name: c, cluster.x-k8s.io/control-plane: ""}}, spec: {clusterName: c}}
    steps:
      - create: &aConfig {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfig, metadata: {namespace: a, name: b, ownerReferences: *ofMachine}}
        expect: [KubeadmConfig/a/b]
      - create: {apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine, metadata: {namespace: a, name: first, labels: *leader}, spec: *bootstrapped}
        blocked: {KubeadmConfig/a/b: [first-control-plane-machine]}
      - {patch: Cluster/a/c, with: {status: *up}, expect: [KubeadmConfig/a/b]}

  - name: "capi-infra-machine-owner and capi-config-owner: not yet adopted"
    given: [*pausedCluster, *machine]
    steps:
      - create: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSMachine, metadata: {namespace: a, name: i}}
        blocked: {AWSMachine/a/i: [owner-reference]}
      - create: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfig, metadata: {namespace: a, name: b}}
        blocked: {KubeadmConfig/a/b: [owner-reference]}

  - name: "capi-machine-infrastructure-health and capi-machine-connection: a running Machine fails"
    given:
      - &cluster {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: a, name: c}, status: *up}
      - *machine
    steps:
      - patch: Machine/a/m
        with:
          spec: *bootstrapped
          status:
            initialization: {infrastructureProvisioned: true}
            nodeRef: {name: n}
            conditions: [{type: Ready, status: "False"}, {type: InfrastructureReady, status: "False"}, {type: NodeReady, status: Unknown}]
        blocked: {Machine/a/m: [healthy-infrastructure]}
      - patch: Cluster/a/c
        with: {status: {conditions: [{type: ControlPlaneInitialized, status: "True"}, {type: RemoteConnectionProbe, status: "False"}]}}
        blocked: {Machine/a/m: [healthy-infrastructure, connection]}

  - name: "capi-machine-delete-hooks, capi-machine-drain, capi-machine-delete-infrastructure and capi-machine-delete-bootstrap: a Machine goes"
    given: [*cluster, *machine, *infraMachine, *aConfig]
    steps:
      - patch: Machine/a/m
        with:
          metadata:
            deletionTimestamp: "2000-01-01T00:00:00Z"
            annotations: {pre-drain.delete.hook.machine.cluster.x-k8s.io/a: "", pre-terminate.delete.hook.machine.cluster.x-k8s.io/b: ""}
          status: {conditions: [{type: Deleting, status: "True", reason: WaitingForPreDrainHook}]}
        blocked: {Machine/a/m: [deletion-hooks]}
      - {patch: Machine/a/m, with: {metadata: {annotations: {pre-drain.delete.hook.machine.cluster.x-k8s.io/a: null}}}, expect: [Machine/a/m]}
      - {patch: Machine/a/m, with: {status: {conditions: [{type: Deleting, status: "True", reason: DrainingNode}]}}, blocked: {Machine/a/m: [drain]}}
      - {patch: Machine/a/m, with: {status: *awaitsInfrastructure}, blocked: {Machine/a/m: [deletion-of-infrastructure]}}
      - {delete: AWSMachine/a/i, expect: [Machine/a/m]}
      - patch: Machine/a/m
        with: {status: {conditions: [{type: Deleting, status: "True", reason: WaitingForBootstrapDeletion}]}}
        blocked: {Machine/a/m: [deletion-of-bootstrap-config]}
      - {delete: KubeadmConfig/a/b, expect: [Machine/a/m]}

  - name: "capi-control-plane-start: a template that comes late"
    given:
      - {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: a, name: c}, spec: {controlPlaneEndpoint: {host: h, port: 6443}}, status: *up}
    steps:
      - create:
          apiVersion: controlplane.cluster.x-k8s.io/v1beta2
          kind: KubeadmControlPlane
          metadata: {namespace: a, name: p, ownerReferences: *ofCluster}
          spec: {replicas: 1, machineTemplate: {spec: {infrastructureRef: *machineTemplate}}}
          status: {conditions: [{type: ScalingUp, status: "True", message: "Scaling up from 0 to 1 replicas is blocked because:\n* AWSMachineTemplate does not exist"}]}
        missed: []
      - {create: *aMachineTemplate, missed: [KubeadmControlPlane/a/p]}

  - name: "capi-machine-delete-hooks: with only the conditions of v1beta1"
    given: [*cluster]
    steps:
      - create:
          apiVersion: cluster.x-k8s.io/v1beta1
          kind: Machine
          metadata: {namespace: a, name: m, deletionTimestamp: "2000-01-01T00:00:00Z", annotations: {pre-drain.delete.hook.machine.cluster.x-k8s.io/a: ""}}
          spec: {clusterName: c}
          status: {conditions: [{type: PreDrainDeleteHookSucceeded, status: "False", reason: WaitingExternalHook}]}
        blocked: {Machine/a/m: [deletion-hooks]}
      - {patch: Machine/a/m, with: {metadata: {annotations: null}}, missed: [Machine/a/m]}

  - name: "capi-deployment-resumed: a pause matters once there is something to roll out"
    given: [*cluster]
    steps:
      - create: {apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineDeployment, metadata: {namespace: a, name: d}, spec: {clusterName: c, paused: true}}
        blocked: {MachineDeployment/a/d: []}
      - {patch: MachineDeployment/a/d, with: {status: {conditions: [{type: RollingOut, status: "True"}]}}, blocked: {MachineDeployment/a/d: [resume]}}

  - name: "capi-deployment-templates, capi-deployment-sets, capi-set-templates and capi-set-machines: scaling up"
    given:
      - *cluster
      - &deployment {apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineDeployment, metadata: {namespace: a, name: d, uid: d, finalizers: [cluster.x-k8s.io/machinedeployment]}, spec: &one {clusterName: c, replicas: 1, template: {spec: {infrastructureRef: *machineTemplate}}}}
    steps:
      - create: &set
          apiVersion: cluster.x-k8s.io/v1beta2
          kind: MachineSet
          metadata: {namespace: a, name: s, uid: s, finalizers: [cluster.x-k8s.io/machineset], ownerReferences: [{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineDeployment, name: d, uid: d}]}
          spec: *one
        blocked: {MachineDeployment/a/d: [templates, machine-sets], MachineSet/a/s: [templates]}
      - {create: *aMachineTemplate, expect: [MachineDeployment/a/d, MachineSet/a/s]}
      - create: &worker {apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine, metadata: {namespace: a, name: m, labels: *member, ownerReferences: [{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineSet, name: s, uid: s}]}}
      - {patch: MachineSet/a/s, with: {status: {replicas: 1}}, blocked: {MachineSet/a/s: [machines]}}
      - {patch: Machine/a/m, with: {status: {nodeRef: {name: n}}}, expect: [MachineSet/a/s]}
      - {patch: MachineSet/a/s, with: {status: {readyReplicas: 1}}, expect: [MachineDeployment/a/d]}

  - name: "capi-set-preflight: only where the MachineSet says that the check is on"
    given:
      - {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: a, name: c}, spec: {controlPlaneRef: *controlPlane}, status: *up}
      - {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlane, metadata: {namespace: a, name: p}, spec: {version: v1.34.0}, status: {initialized: true, version: v1.33.0}}
      - *aMachineTemplate
    steps:
      - {create: *set, blocked: {MachineSet/a/s: []}}
      - patch: MachineSet/a/s
        with: {status: {conditions: [{type: ScalingUp, status: "True", message: 'KubeadmControlPlane a/p is upgrading ("ControlPlaneIsStable" preflight check failed)'}]}}
        blocked: {MachineSet/a/s: [stable-control-plane]}
      - {patch: KubeadmControlPlane/a/p, with: {status: {version: v1.34.0}}, expect: [MachineSet/a/s]}

  - name: "capi-set-preflight: with only the conditions of v1beta1, and with status.versions"
    given:
      - {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: a, name: c}, spec: {controlPlaneRef: *controlPlane}, status: *up}
      - apiVersion: controlplane.cluster.x-k8s.io/v1beta2
        kind: KubeadmControlPlane
        metadata: {namespace: a, name: p}
        spec: {version: v1.34.0}
        status: {initialized: true, version: v1.34.0, versions: [{version: v1.33.0}, {version: v1.34.0}]}
      - *aMachineTemplate
      - *set
    steps:
      - patch: MachineSet/a/s
        with: {status: {conditions: [{type: MachinesCreated, status: "False", message: 'KubeadmControlPlane a/p is upgrading ("ControlPlaneIsStable" preflight check failed)'}]}}
        blocked: {MachineSet/a/s: [stable-control-plane]}
      - {patch: KubeadmControlPlane/a/p, with: {status: {version: null, versions: [{version: v1.34.0}]}}, missed: [MachineSet/a/s]}

  - name: "capi-pool-bootstrap and capi-pool-infrastructure: a pool has its conditions among the deprecated ones"
    given:
      - *cluster
      - {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfig, metadata: {namespace: a, name: b}, status: {ready: true, dataSecretName: s}}
      - {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSMachinePool, metadata: {namespace: a, name: i}, status: {ready: true}}
    steps:
      - create:
          apiVersion: cluster.x-k8s.io/v1beta2
          kind: MachinePool
          metadata: {namespace: a, name: p}
          spec: {clusterName: c, template: {spec: {bootstrap: {configRef: *config}, infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AWSMachinePool, name: i}}}}
        missed: []
      - {patch: MachinePool/a/p, with: {status: {deprecated: {v1beta1: {conditions: [{type: BootstrapReady, status: "False"}]}}}}, missed: [MachinePool/a/p]}
      - {patch: MachinePool/a/p, with: {spec: {template: {spec: {bootstrap: {dataSecretName: s}}}}}, missed: []}
      - {patch: MachinePool/a/p, with: {status: {deprecated: {v1beta1: {conditions: [{type: InfrastructureReady, status: "False"}]}}}}, missed: [MachinePool/a/p]}

  - name: "capi-deployment-delete and capi-set-delete: what has been told to go is to blame"
    given: [*cluster, *deployment, *set, *worker]
    steps:
      - {patch: MachineDeployment/a/d, with: {metadata: *deleting}, blocked: {MachineDeployment/a/d: []}}
      - {patch: MachineSet/a/s, with: {metadata: *deleting}, blocked: {MachineDeployment/a/d: [deletion-of-machine-sets]}}
      - {patch: Machine/a/m, with: {metadata: *deleting}, blocked: {MachineSet/a/s: [deletion-of-machines]}}
      - {delete: Machine/a/m, expect: [MachineSet/a/s]}
      - {delete: MachineSet/a/s, expect: [MachineDeployment/a/d]}

  - name: "capi-control-plane-delete-workers and capi-control-plane-delete: the workers go first"
    given:
      - *cluster
      - *worker
      - {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlane, metadata: {namespace: a, name: p, uid: p, ownerReferences: *ofCluster}}
      - {apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine, metadata: {namespace: a, name: own, labels: *leader, ownerReferences: *ofControlPlane, deletionTimestamp: "2000-01-01T00:00:00Z"}}
    steps:
      - {patch: Machine/a/m, with: {metadata: *deleting}}
      - patch: KubeadmControlPlane/a/p
        with: {metadata: *deleting, status: {conditions: [{type: Deleting, status: "True", reason: WaitingForWorkersDeletion}]}}
        blocked: {KubeadmControlPlane/a/p: [deletion-of-workers]}
      - patch: KubeadmControlPlane/a/p
        with: {status: {conditions: [{type: Deleting, status: "True", reason: WaitingForMachineDeletion}]}}
        blocked: {KubeadmControlPlane/a/p: [deletion-of-machines]}

  - name: "capi-pool-bootstrap, capi-pool-infrastructure, capi-infra-pool and capi-pool-delete: a pool comes and goes"
    given:
      - *cluster
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: MachinePool
        metadata: {namespace: a, name: p}
        spec: {clusterName: c, template: {spec: {bootstrap: {configRef: *config}, infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AWSMachinePool, name: i}}}}
    steps:
      - create: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSMachinePool, metadata: {namespace: a, name: i, ownerReferences: &ofPool [{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachinePool, name: p}]}}
        blocked: {MachinePool/a/p: [bootstrap-data, infrastructure], AWSMachinePool/a/i: [bootstrap-data]}
      - create: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfig, metadata: {namespace: a, name: b, ownerReferences: *ofPool}, status: {ready: true, dataSecretName: s}}
        expect: [MachinePool/a/p]
      - {patch: MachinePool/a/p, with: {spec: {template: {spec: {bootstrap: {dataSecretName: s}}}}}, expect: [AWSMachinePool/a/i]}
      - {patch: AWSMachinePool/a/i, with: {status: {ready: true}}, expect: [MachinePool/a/p]}
      - {patch: AWSMachinePool/a/i, with: {metadata: *deleting}}
      - {patch: MachinePool/a/p, with: {metadata: *deleting}, blocked: {MachinePool/a/p: [deletion-of-infrastructure]}}

  - name: "capi-set-templates, capi-deployment-templates and capi-control-plane-start: a template in another group is not taken to be there"
    given: [*cluster, *set, *deployment, *aMachineTemplate]
    steps:
      - patch: MachineSet/a/s
        with:
          spec: &foreignTemplate {template: {spec: {infrastructureRef: &foreign {apiGroup: example.com, kind: AWSMachineTemplate, name: t}}}}
          status: &noTemplate {conditions: [{type: ScalingUp, status: "True", message: "Scaling up from 0 to 1 replicas is blocked because:\n* AWSMachineTemplate does not exist"}]}
        missed: []
      - {patch: MachineDeployment/a/d, with: {spec: *foreignTemplate, status: *noTemplate}, missed: []}
      - {patch: Cluster/a/c, with: {spec: {controlPlaneEndpoint: {host: h, port: 6443}}}}
      - create:
          apiVersion: controlplane.cluster.x-k8s.io/v1beta2
          kind: KubeadmControlPlane
          metadata: {namespace: a, name: p, ownerReferences: *ofCluster}
          spec: {replicas: 1, machineTemplate: {spec: {infrastructureRef: *foreign}}}
          status: *noTemplate
        missed: []

  - name: "capi-set-templates: vSphere's supervisor mode has a group of its own"
    given: [*cluster, *set]
    steps:
      - patch: MachineSet/a/s
        with: {spec: {template: {spec: {infrastructureRef: {apiGroup: vmware.infrastructure.cluster.x-k8s.io, kind: VSphereMachineTemplate}}}}, status: *noTemplate}
        blocked: {MachineSet/a/s: [templates]}
      - create: {apiVersion: vmware.infrastructure.cluster.x-k8s.io/v1beta2, kind: VSphereMachineTemplate, metadata: {namespace: a, name: t}}
        missed: [MachineSet/a/s]

  - name: "capi-set-preflight and capi-infra-pool: a control plane in another group is not taken to be ready"
    given:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Cluster
        metadata: {namespace: a, name: c}
        spec: {controlPlaneRef: {apiGroup: example.com, kind: HostedControlPlane, name: p}}
        status: {initialization: {infrastructureProvisioned: true}}
      - {apiVersion: cluster.x-k8s.io/v1beta2, kind: MachinePool, metadata: {namespace: a, name: p}, spec: {clusterName: c, template: {spec: {bootstrap: {dataSecretName: s}}}}}
      - *aMachineTemplate
      - *set
    steps:
      - patch: MachineSet/a/s
        with: {status: &upgrading {conditions: [{type: ScalingUp, status: "True", message: 'HostedControlPlane a/p is upgrading ("ControlPlaneIsStable" preflight check failed)'}]}}
        missed: []
      - create:
          apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
          kind: AWSMachinePool
          metadata: {namespace: a, name: i, ownerReferences: *ofPool}
          status: {conditions: [{type: Ready, status: "False", reason: WaitingForControlPlane}]}
        missed: []
      - {patch: Cluster/a/c, with: {status: *up}, missed: [AWSMachinePool/a/i]}

  - name: "capi-set-preflight: versions are compared, and not their spelling"
    given:
      - &controlled {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: a, name: c}, spec: {controlPlaneRef: *controlPlane}, status: *up}
      - {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlane, metadata: {namespace: a, name: p}, spec: {version: v1.34}}
      - *aMachineTemplate
      - *set
    steps:
      - {patch: MachineSet/a/s, with: {status: *upgrading}, blocked: {MachineSet/a/s: [stable-control-plane]}}
      - {patch: KubeadmControlPlane/a/p, with: {status: {version: 1.34.0}}, missed: [MachineSet/a/s]}
      - {patch: KubeadmControlPlane/a/p, with: {status: {version: v1.34.2}}, missed: [MachineSet/a/s]}
      - {patch: KubeadmControlPlane/a/p, with: {spec: {version: v1.34.2+rke2r2}, status: {version: v1.34.2+rke2r1}}, missed: []}

  - name: "capi-pool-infrastructure: only status.ready counts for a pool"
    given:
      - *cluster
      - {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSMachinePool, metadata: {namespace: a, name: i}, status: {initialization: {provisioned: true}}}
    steps:
      - create:
          apiVersion: cluster.x-k8s.io/v1beta2
          kind: MachinePool
          metadata: {namespace: a, name: p}
          spec: {clusterName: c, template: {spec: {bootstrap: {dataSecretName: s}, infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AWSMachinePool, name: i}}}}
          status: {deprecated: {v1beta1: {conditions: [{type: InfrastructureReady, status: "False"}]}}}
        missed: []
      - {patch: AWSMachinePool/a/i, with: {status: {ready: true}}, missed: [MachinePool/a/p]}
      - {patch: AWSMachinePool/a/i, with: {metadata: *deleting}, missed: []}

  - name: "capi-pool-bootstrap and capi-pool-delete: a config that is being deleted is not used, and holds its pool"
    given:
      - *cluster
      - {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfig, metadata: {namespace: a, name: b, deletionTimestamp: "2000-01-01T00:00:00Z"}, status: {ready: true, dataSecretName: s}}
    steps:
      - create:
          apiVersion: cluster.x-k8s.io/v1beta2
          kind: MachinePool
          metadata: {namespace: a, name: p}
          spec: {clusterName: c, template: {spec: {bootstrap: {configRef: *config}}}}
          status: {initialization: {infrastructureProvisioned: true}, deprecated: {v1beta1: {conditions: [{type: BootstrapReady, status: "False"}]}}}
        missed: []
      - {patch: MachinePool/a/p, with: {metadata: *deleting}, blocked: {MachinePool/a/p: [deletion-of-bootstrap-config]}}

  - name: "capi-config: the old message stays when the certificates or a later step fail"
    given: [*cluster, *machine, *aConfig]
    steps:
      - patch: KubeadmConfig/a/b
        with: {status: {conditions: [&noControlPlane {type: DataSecretAvailable, status: "False", reason: NotAvailable, message: Waiting for Cluster control plane to be initialized}]}}
        missed: [KubeadmConfig/a/b]
      - {patch: KubeadmConfig/a/b, with: {status: {conditions: [*noControlPlane, &noCertificates {type: CertificatesAvailable, status: Unknown, reason: InternalError}]}}, missed: []}
      - {patch: KubeadmConfig/a/b, with: {status: {conditions: [*noControlPlane, &certificates {type: CertificatesAvailable, status: "True"}]}}, missed: []}

  - name: "capi-config: a Secret that comes late, but not one that lacks its key"
    given: [*cluster, *machine, *aConfig]
    steps:
      - patch: KubeadmConfig/a/b
        with:
          spec: {files: [{contentFrom: {secret: {name: file}}}]}
          status: {conditions: [{type: DataSecretAvailable, status: "False", message: "Failed to prepare spec.files: secret not found: a/file"}]}
        missed: []
      - {create: {apiVersion: v1, kind: Secret, metadata: {namespace: a, name: file}}, missed: [KubeadmConfig/a/b]}
      - {patch: KubeadmConfig/a/b, with: {status: {conditions: [{type: DataSecretAvailable, status: "False", message: Failed to read content from secrets for spec.files}]}}, missed: []}
      - patch: KubeadmConfig/a/b
        with: {status: {deprecated: {v1beta1: {conditions: [{type: DataSecretAvailable, status: "False", message: "secret not found: a/file"}]}}}}
        missed: [KubeadmConfig/a/b]

  - name: "capi-infra-machine: a failure may be Unknown, or among the deprecated fields"
    given: [*cluster, *machine, *infraMachine]
    steps:
      - {patch: Machine/a/m, with: {spec: *bootstrapped}}
      - {patch: AWSMachine/a/i, with: {status: {conditions: [&noData {type: Ready, status: "False", reason: WaitingForBootstrapData}]}}, missed: [AWSMachine/a/i]}
      - {patch: AWSMachine/a/i, with: {status: {conditions: [*noData, {type: Network, status: Unknown, reason: InternalError}]}}, missed: []}
      - {patch: AWSMachine/a/i, with: {status: {conditions: [*noData], deprecated: {v1beta1: {failureReason: CreateError}}}}, missed: []}
      - {patch: AWSMachine/a/i, with: {status: {deprecated: {v1beta1: {failureReason: null, conditions: [{type: Ready, status: "False", severity: Error}]}}}}, missed: []}

  - name: "capi-control-plane-start: the old message stays when the certificates or the kubeconfig fail"
    given:
      - {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: a, name: c}, spec: {controlPlaneEndpoint: {host: h, port: 6443}}, status: *up}
    steps:
      - create:
          apiVersion: controlplane.cluster.x-k8s.io/v1beta2
          kind: KubeadmControlPlane
          metadata: {namespace: a, name: p, ownerReferences: *ofCluster}
          status: {conditions: [&noInfrastructure {type: ControlPlaneComponentsHealthy, status: Unknown, message: Waiting for Cluster status.infrastructureReady to be true}]}
        missed: [KubeadmControlPlane/a/p]
      - {patch: KubeadmControlPlane/a/p, with: {status: {conditions: [*noInfrastructure, *certificates]}}, missed: []}
      - patch: KubeadmControlPlane/a/p
        with: {status: {conditions: [&noEndpoint {type: ControlPlaneComponentsHealthy, status: Unknown, message: Waiting for Cluster spec.controlPlaneEndpoint to be set}, *certificates]}}
        missed: [KubeadmControlPlane/a/p]
      - {patch: KubeadmControlPlane/a/p, with: {status: {conditions: [*noEndpoint, *noCertificates]}}, missed: []}

  - name: "capi-machine-delete-hooks: the older condition of a stage that was skipped"
    given: [*cluster]
    steps:
      - create:
          apiVersion: cluster.x-k8s.io/v1beta1
          kind: Machine
          metadata: {namespace: a, name: m, deletionTimestamp: "2000-01-01T00:00:00Z"}
          spec: {clusterName: c}
          status:
            conditions: [{type: PreDrainDeleteHookSucceeded, status: "False", reason: WaitingExternalHook}]
            v1beta2: {conditions: [{type: Deleting, status: "True", reason: InternalError}]}
        missed: []

  - name: "capi-cluster-delete-workers: a Machine that another project controls"
    given:
      - *cluster
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Machine
        metadata: {namespace: a, name: m, labels: *member, ownerReferences: [{apiVersion: example.com/v1, kind: Fleet, name: f, controller: true}]}
    steps:
      - patch: Cluster/a/c
        with: {metadata: *deleting, status: &awaitsWorkers {conditions: [{type: Deleting, status: "True", reason: WaitingForWorkersDeletion}]}}
        missed: []
      - {delete: Machine/a/m, missed: [Cluster/a/c]}

  - name: "capi-cluster-delete-workers and capi-cluster-infrastructure: without its class a Cluster's status stands still"
    given:
      - &provisioned {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSCluster, metadata: {namespace: a, name: i}, status: {ready: true}}
    steps:
      - create:
          apiVersion: cluster.x-k8s.io/v1beta2
          kind: Cluster
          metadata: {namespace: a, name: c}
          spec: {topology: {classRef: {name: k}}, infrastructureRef: *infraCluster}
          status: {conditions: [{type: InfrastructureReady, status: "False"}]}
        missed: []
      - {patch: Cluster/a/c, with: {metadata: *deleting, status: *awaitsWorkers}, missed: []}
      - {create: {apiVersion: cluster.x-k8s.io/v1beta2, kind: ClusterClass, metadata: {namespace: a, name: k}}, missed: [Cluster/a/c]}

  - name: "capi-cluster-infrastructure-health: a mirror that has stayed behind, unless the Cluster is paused or the source is out of reach"
    given: [*cluster, *provisioned]
    steps:
      - patch: Cluster/a/c
        with: {spec: {infrastructureRef: *infraCluster}, status: {conditions: [&initialized {type: ControlPlaneInitialized, status: "True"}, {type: InfrastructureReady, status: "False"}]}}
        missed: [Cluster/a/c]
      - {patch: Cluster/a/c, with: {spec: {paused: true}}, missed: []}
      - {patch: Cluster/a/c, with: {spec: {paused: null, infrastructureRef: {apiGroup: example.com}}}, missed: []}

  - name: "capi-cluster-control-plane-health: likewise"
    given:
      - *controlled
      - {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlane, metadata: {namespace: a, name: p}, status: {conditions: [{type: Available, status: "False"}]}}
    steps:
      - {patch: Cluster/a/c, with: {status: {conditions: [*initialized, {type: ControlPlaneAvailable, status: "False"}]}}, missed: []}
      - {patch: KubeadmControlPlane/a/p, with: {status: {conditions: [{type: Available, status: "True"}]}}, missed: [Cluster/a/c]}
      - {patch: Cluster/a/c, with: {spec: {paused: true}}, missed: []}
      - {patch: Cluster/a/c, with: {spec: {paused: null, controlPlaneRef: {apiGroup: example.com}}}, missed: []}

  - name: "capi-machine-infrastructure-health and capi-machine-connection: a Machine has not seen a recovery"
    given: [*cluster, *machine, *infraMachine]
    steps:
      - patch: Machine/a/m
        with: {spec: *bootstrapped, status: {initialization: {infrastructureProvisioned: true}, nodeRef: {name: n}, conditions: [{type: InfrastructureReady, status: "False"}]}}
        missed: []
      - {patch: AWSMachine/a/i, with: {status: {ready: true}}, missed: [Machine/a/m]}
      - {patch: Cluster/a/c, with: {spec: {paused: true}}, missed: []}
      - {patch: Machine/a/m, with: {status: {conditions: [{type: NodeReady, status: Unknown, message: "Last successful probe at 2000-01-01T00:00:00Z"}]}}, missed: []}
      - {patch: Cluster/a/c, with: {spec: {paused: null}}, missed: [Machine/a/m]}
      - {patch: Machine/a/m, with: {status: {conditions: [{type: NodeReady, status: Unknown, message: "* Node.Ready: Kubelet stopped posting node status."}]}}, missed: []}

  - name: "capi-control-plane-delete-workers and capi-control-plane-delete: pools and workers that nobody has deleted count too"
    given:
      - *cluster
      - *worker
      - {apiVersion: cluster.x-k8s.io/v1beta2, kind: MachinePool, metadata: {namespace: a, name: p, labels: *member}}
      - {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlane, metadata: {namespace: a, name: p, uid: p, ownerReferences: *ofCluster}}
      - {apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine, metadata: {namespace: a, name: own, labels: *leader, ownerReferences: *ofControlPlane}}
    steps:
      - {patch: KubeadmControlPlane/a/p, with: {metadata: *deleting, status: *awaitsWorkers}, blocked: {KubeadmControlPlane/a/p: [deletion-of-workers]}}
      - {delete: Machine/a/m, blocked: {KubeadmControlPlane/a/p: [deletion-of-workers]}}
      - {delete: MachinePool/a/p, missed: [KubeadmControlPlane/a/p]}
      - {patch: Cluster/a/c, with: {spec: {paused: true}}, missed: []}
      - {patch: KubeadmControlPlane/a/p, with: {status: {conditions: [{type: Deleting, status: "True", reason: WaitingForMachineDeletion}]}}, blocked: {KubeadmControlPlane/a/p: [unpause, deletion-of-machines]}}
      - {delete: Machine/a/own, missed: []}
      - {patch: Cluster/a/c, with: {spec: {paused: null}}, missed: [KubeadmControlPlane/a/p]}

  - name: "capi-set-delete: it still counts a Machine that is gone"
    given: [*cluster, *set, *worker]
    steps:
      - {patch: MachineSet/a/s, with: {metadata: *deleting, status: {conditions: [{type: Deleting, status: "True", reason: Deleting, message: Deleting 1 Machine}]}}, missed: []}
      - {delete: Machine/a/m, missed: [MachineSet/a/s]}
      - {patch: MachineSet/a/s, with: {status: {conditions: [{type: Deleting, status: "True", reason: Deleting, message: Deletion completed}]}}, missed: []}

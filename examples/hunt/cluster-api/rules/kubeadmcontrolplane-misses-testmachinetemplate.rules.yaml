# KubeadmControlPlane/app was not woken by:
#   remove the owner Cluster of TestMachineTemplate/hosts
version: 1
rules:
  - name: kubeadmcontrolplane-misses-testmachinetemplate
    watch: TestMachineTemplate.infrastructure.cluster.x-k8s.io
    when: changed(object.metadata.ownerReferences)
    map:
      - referencedBy: {kind: KubeadmControlPlane.controlplane.cluster.x-k8s.io, from: object.spec.machineTemplate.spec.infrastructureRef}

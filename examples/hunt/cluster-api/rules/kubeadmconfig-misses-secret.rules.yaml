# KubeadmConfig/app-* was not woken by:
#   remove the owner KubeadmConfig of Secret/app-*
version: 1
rules:
  - name: kubeadmconfig-misses-secret
    watch: Secret
    when: changed(object.metadata.ownerReferences)
    map:
      - owner: {kind: KubeadmConfig.bootstrap.cluster.x-k8s.io}

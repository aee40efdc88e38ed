# KubeadmControlPlane/app was not woken by:
#   delete Secret/app-kubeconfig
#   remove the owner KubeadmControlPlane of Secret/app-kubeconfig
#   remove metadata.labels["cluster.x-k8s.io/cluster-name"] of Secret/app-kubeconfig
version: 1
rules:
  - name: kubeadmcontrolplane-misses-secret
    watch: Secret
    when: 'changed(label("cluster.x-k8s.io/cluster-name"), object.metadata.ownerReferences) || became(deleting())'
    map:
      - owner: {kind: KubeadmControlPlane.controlplane.cluster.x-k8s.io}

# KubeadmControlPlane/app was not woken by:
#   delete Secret/app-apiserver-etcd-client
#   delete Secret/app-ca
#   delete Secret/app-etcd
#   delete Secret/app-proxy
#   delete Secret/app-sa
#   remove the owner KubeadmControlPlane of Secret/app-apiserver-etcd-client
#   remove the owner KubeadmControlPlane of Secret/app-ca
#   remove the owner KubeadmControlPlane of Secret/app-etcd
#   remove the owner KubeadmControlPlane of Secret/app-proxy
#   remove the owner KubeadmControlPlane of Secret/app-sa
version: 1
rules:
  - name: kubeadmcontrolplane-misses-secret-2
    watch: Secret
    when: 'changed(object.metadata.ownerReferences) || became(deleting())'
    map:
      - owner: {kind: KubeadmControlPlane.controlplane.cluster.x-k8s.io}

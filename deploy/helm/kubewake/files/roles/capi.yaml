apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubewake
  namespace: WATCHED
rules:
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
- apiGroups: [bootstrap.cluster.x-k8s.io]
  resources: ["*"]
  verbs: [list, patch, watch]
- apiGroups: [cluster.x-k8s.io]
  resources: ["*"]
  verbs: [list, patch, watch]
- apiGroups: [controlplane.cluster.x-k8s.io]
  resources: ["*"]
  verbs: [list, patch, watch]
- apiGroups: [infrastructure.cluster.x-k8s.io]
  resources: ["*"]
  verbs: [list, patch, watch]
- apiGroups: [vmware.infrastructure.cluster.x-k8s.io]
  resources: ["*"]
  verbs: [list, watch]

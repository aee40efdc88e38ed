# kubewake rbac move.rules.yaml --sink annotate --service-account provider-system/provider-manager --name provider-kubewake
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: provider-kubewake
rules:
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
- apiGroups: [cluster.x-k8s.io]
  resources: [clusters, machines]
  verbs: [list, watch]
- apiGroups: [infrastructure.cluster.x-k8s.io]
  resources: [vspheremachines]
  verbs: [list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: provider-kubewake
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: provider-kubewake
subjects:
- kind: ServiceAccount
  name: provider-manager
  namespace: provider-system

apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubewake
  namespace: WATCHED
rules:
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [list, watch]
- apiGroups: [helm.toolkit.fluxcd.io]
  resources: [helmreleases]
  verbs: [list, patch, watch]
- apiGroups: [kustomize.toolkit.fluxcd.io]
  resources: [kustomizations]
  verbs: [list, patch, watch]
- apiGroups: [source.toolkit.fluxcd.io]
  resources: ["*"]
  verbs: [list, watch]
- apiGroups: [source.toolkit.fluxcd.io]
  resources: [helmcharts]
  verbs: [patch]

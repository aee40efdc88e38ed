version: 1
rules: extension-removed.rules.yaml
tests:
  - name: the Extension that left is woken with its control plane, and a reorder wakes nobody
    given: &aks
      - apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
        kind: AzureManagedControlPlane
        metadata: {namespace: fleet, name: aks}
        spec: {extensions: [{name: Azure_ML}, {name: flux}]}
    steps:
      - patch: AzureManagedControlPlane/fleet/aks
        with: {spec: {extensions: [{name: flux}, {name: Azure_ML}]}}
        expect: []
      - patch: AzureManagedControlPlane/fleet/aks
        with: {spec: {extensions: [{name: flux}]}}
        expect: [AzureManagedControlPlane/fleet/aks, Extension/fleet/azure-ml]

  - name: a removal while the watch was broken is found from the last known state
    given: *aks
    steps:
      - relist: AzureManagedControlPlane
        items:
          - apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: AzureManagedControlPlane
            metadata: {namespace: fleet, name: aks}
            spec: {extensions: [{name: Azure_ML}]}
        expect: [AzureManagedControlPlane/fleet/aks, Extension/fleet/flux]

version: 1
rules: extension-removed.rules.yaml
tests:
  - name: only the removal of its own entry wakes an Extension
    given:
      - apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
        kind: AzureManagedControlPlane
        metadata: {namespace: fleet, name: aks}
        spec: {extensions: [{name: Azure_ML}, {name: flux}]}
      - apiVersion: kubernetesconfiguration.azure.com/v1api20230501
        kind: Extension
        metadata:
          namespace: fleet
          name: azure-ml
          ownerReferences: [{apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: AzureManagedControlPlane, name: aks}]
        spec: {azureName: Azure_ML}
    steps:
      - {patch: AzureManagedControlPlane/fleet/aks, with: {spec: {extensions: [{name: Azure_ML}]}}, expect: []}
      - {patch: AzureManagedControlPlane/fleet/aks, with: {spec: {extensions: null}}, expect: [Extension/fleet/azure-ml]}

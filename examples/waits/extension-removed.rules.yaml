# An Extension must go once its control plane no longer lists it. Unlike the rule, which reads the old object, this also
# finds an entry that was removed while kubewake was down.
version: 1
waits:
  - name: extension-unlisted
    waiter: Extension.kubernetesconfiguration.azure.com
    while: "!deleting()"
    report: false
    needs:
      - name: unlisted
        of: [{owner: {kind: AzureManagedControlPlane.infrastructure.cluster.x-k8s.io}}]
        any: "!object.spec.extensions.exists(e, e.name == waiter.spec.azureName)"

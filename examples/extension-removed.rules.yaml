# When an entry leaves an AzureManagedControlPlane's spec.extensions, its Extension object must go. The
# entry exists only in the old object, so the mapper reads the change itself.
version: 1
rules:
  - name: extension-removed
    watch: AzureManagedControlPlane.infrastructure.cluster.x-k8s.io
    when: capz.extensionRemoved()
    map:
      - union:
          - []  # the control plane itself
          - - use: capz.controlPlaneToRemovedExtensions

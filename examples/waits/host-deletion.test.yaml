version: 1
rules: host-deletion.rules.yaml
tests:
  - name: woken by the deletion and by the end of deprovisioning, and not in between
    given:
      - {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: Metal3Machine, metadata: {namespace: fleet, name: worker}}
      - apiVersion: metal3.io/v1alpha1
        kind: BareMetalHost
        metadata: {namespace: racks, name: host}
        spec: {consumerRef: {kind: Metal3Machine, namespace: fleet, name: worker}}
    steps:
      - patch: BareMetalHost/racks/host
        with: {metadata: {deletionTimestamp: "2000-01-01T00:00:00Z"}}
        expect: [Metal3Machine/fleet/worker]
      - {patch: BareMetalHost/racks/host, with: {status: {provisioning: {state: deprovisioning}}}, expect: []}
      - patch: BareMetalHost/racks/host
        with: {status: {provisioning: {state: deleting}}}
        expect: [Metal3Machine/fleet/worker]

version: 1
rules: host-deletion.rules.yaml
tests:
  - name: the consumer is woken at once, and again when deprovisioning ends
    given: &host
      - apiVersion: metal3.io/v1alpha1
        kind: BareMetalHost
        metadata: {namespace: hosts, name: rack1-07, finalizers: [baremetalhost.metal3.io]}
        spec:
          consumerRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: Metal3Machine, namespace: fleet, name: worker}
        status: {provisioning: {state: provisioned}}
    steps:
      - patch: BareMetalHost/hosts/rack1-07
        with: {metadata: {deletionTimestamp: "2026-01-01T00:00:00Z"}}
        expect: [Metal3Machine/fleet/worker]
      - {patch: BareMetalHost/hosts/rack1-07, with: {status: {provisioning: {state: deprovisioning}}}, expect: []}
      - patch: BareMetalHost/hosts/rack1-07
        with: {status: {provisioning: {state: powering off before delete}}}
        expect: [Metal3Machine/fleet/worker]
      - {patch: BareMetalHost/hosts/rack1-07, with: {status: {provisioning: {state: deleting}}}, expect: []}

  - name: deprovisioning a host that stays wakes nobody
    given: *host
    steps:
      - {patch: BareMetalHost/hosts/rack1-07, with: {status: {provisioning: {state: deprovisioning}}}, expect: []}
      - {patch: BareMetalHost/hosts/rack1-07, with: {status: {provisioning: {state: available}}}, expect: []}

  - name: a host that vanished while the watch was broken still wakes its consumer
    given: *host
    steps:
      - {relist: BareMetalHost, items: [], expect: [Metal3Machine/fleet/worker]}

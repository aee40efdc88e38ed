version: 1
rules: taints.rules.yaml
tests:
  - name: a Node's first taint wakes the owners of its Pods
    given:
      - {apiVersion: v1, kind: Node, metadata: {name: one}}
      - apiVersion: v1
        kind: Pod
        metadata: {namespace: shop, name: web-1, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web}]}
        spec: {nodeName: one}
    steps:
      - {patch: Node/one, with: {spec: {unschedulable: true}}, expect: []}
      - {patch: Node/one, with: {spec: {taints: [{key: disk, effect: NoSchedule}]}}, expect: [ReplicaSet/shop/web]}

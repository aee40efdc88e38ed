version: 1
rules:
  - name: node-tainted
    watch: Node
    when: became(tainted())
    map:
      - referencedBy: {kind: Pod, from: object.spec.nodeName}
      - owner: {kind: ReplicaSet.apps}

# Each rule wakes a Passed object named after itself, so a step's `expect` says which predicates passed.
version: 1
rules:
  - name: any
    watch: Machine.cluster.x-k8s.io
    when: capi.resourceHasFilterLabel("")
    map: [{ref: {kind: Passed.example.com, from: '"any"'}}]
  - name: blue
    watch: Machine.cluster.x-k8s.io
    when: capi.resourceHasFilterLabel("blue")
    map: [{ref: {kind: Passed.example.com, from: '"blue"'}}]
  - name: running
    watch: Machine.cluster.x-k8s.io
    when: capi.resourceNotPaused()
    map: [{ref: {kind: Passed.example.com, from: '"running"'}}]
  - name: running-blue
    watch: Machine.cluster.x-k8s.io
    when: capi.resourceNotPausedAndHasFilterLabel("blue")
    map: [{ref: {kind: Passed.example.com, from: '"running-blue"'}}]
  - name: managed
    watch: Machine.cluster.x-k8s.io
    when: capi.resourceIsNotExternallyManaged()
    map: [{ref: {kind: Passed.example.com, from: '"managed"'}}]
  - name: owned
    watch: Machine.cluster.x-k8s.io
    when: capi.resourceIsTopologyOwned()
    map: [{ref: {kind: Passed.example.com, from: '"owned"'}}]
  - name: changed
    watch: Machine.cluster.x-k8s.io
    when: capi.resourceIsChanged()
    map: [{ref: {kind: Passed.example.com, from: '"changed"'}}]
tests:
  - name: v1beta1 labels count by value or presence, annotations by presence
    steps:
      - create: {apiVersion: cluster.x-k8s.io/v1beta1, kind: Machine, metadata: {namespace: a, name: m}}
        expect: [Passed/a/any, Passed/a/changed, Passed/a/running, Passed/a/managed]
      - patch: Machine/a/m
        with: {metadata: {labels: {cluster.x-k8s.io/watch-filter: green}}}
        expect: [Passed/a/any, Passed/a/changed, Passed/a/running, Passed/a/managed]
      - patch: Machine/a/m
        with: {metadata: {labels: {cluster.x-k8s.io/watch-filter: blue}}}
        expect:
          - Passed/a/any
          - Passed/a/changed
          - Passed/a/running
          - Passed/a/managed
          - Passed/a/blue
          - Passed/a/running-blue
      - patch: Machine/a/m
        with: {metadata: {annotations: {cluster.x-k8s.io/paused: 'false'}}}
        expect: [Passed/a/any, Passed/a/changed, Passed/a/managed, Passed/a/blue]
      - patch: Machine/a/m
        with: {metadata: {annotations: {cluster.x-k8s.io/managed-by: ''}}}
        expect: [Passed/a/any, Passed/a/changed, Passed/a/blue]
      - patch: Machine/a/m
        with: {metadata: {labels: {topology.cluster.x-k8s.io/owned: ''}}}
        expect: [Passed/a/any, Passed/a/changed, Passed/a/blue, Passed/a/owned]
      - delete: Machine/a/m
        expect: [Passed/a/any, Passed/a/changed, Passed/a/blue, Passed/a/owned]

  - name: v1beta2 labels count by value or presence, annotations by presence
    steps:
      - create: {apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine, metadata: {namespace: a, name: m}}
        expect: [Passed/a/any, Passed/a/changed, Passed/a/running, Passed/a/managed]
      - patch: Machine/a/m
        with: {metadata: {labels: {cluster.x-k8s.io/watch-filter: green}}}
        expect: [Passed/a/any, Passed/a/changed, Passed/a/running, Passed/a/managed]
      - patch: Machine/a/m
        with: {metadata: {labels: {cluster.x-k8s.io/watch-filter: blue}}}
        expect:
          - Passed/a/any
          - Passed/a/changed
          - Passed/a/running
          - Passed/a/managed
          - Passed/a/blue
          - Passed/a/running-blue
      - patch: Machine/a/m
        with: {metadata: {annotations: {cluster.x-k8s.io/paused: 'false'}}}
        expect: [Passed/a/any, Passed/a/changed, Passed/a/managed, Passed/a/blue]
      - patch: Machine/a/m
        with: {metadata: {annotations: {cluster.x-k8s.io/managed-by: ''}}}
        expect: [Passed/a/any, Passed/a/changed, Passed/a/blue]
      - patch: Machine/a/m
        with: {metadata: {labels: {topology.cluster.x-k8s.io/owned: ''}}}
        expect: [Passed/a/any, Passed/a/changed, Passed/a/blue, Passed/a/owned]
      - delete: Machine/a/m
        expect: [Passed/a/any, Passed/a/changed, Passed/a/blue, Passed/a/owned]

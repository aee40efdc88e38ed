# Each rule wakes a Passed object named after itself, so a step's `expect` says which predicates passed.
version: 1
rules:
  - name: generation
    watch: Widget.example.com
    when: generationChanged()
    map: [{ref: {kind: Passed.example.com, from: '"generation"'}}]
  - name: version
    watch: Widget.example.com
    when: resourceVersionChanged()
    map: [{ref: {kind: Passed.example.com, from: '"version"'}}]
  - name: labels
    watch: Widget.example.com
    when: labelChanged()
    map: [{ref: {kind: Passed.example.com, from: '"labels"'}}]
  - name: annotations
    watch: Widget.example.com
    when: annotationChanged()
    map: [{ref: {kind: Passed.example.com, from: '"annotations"'}}]
tests:
  - name: creates and deletes pass, and an update passes only what it changed
    steps:
      - create: {apiVersion: example.com/v1, kind: Widget, metadata: {namespace: a, name: w}, spec: {size: 1}}
        expect: [Passed/a/generation, Passed/a/version, Passed/a/labels, Passed/a/annotations]
      - patch: Widget/a/w
        with: {status: {ready: true}}
        expect: [Passed/a/version]
      - patch: Widget/a/w
        with: {spec: {size: 2}}
        expect: [Passed/a/version, Passed/a/generation]
      - patch: Widget/a/w
        with: {metadata: {labels: {env: prod}}}
        expect: [Passed/a/version, Passed/a/labels]
      - patch: Widget/a/w
        with: {metadata: {annotations: {note: ''}}}
        expect: [Passed/a/version, Passed/a/annotations]
      - patch: Widget/a/w
        with: {metadata: {labels: null, annotations: null}}
        expect: [Passed/a/version, Passed/a/labels, Passed/a/annotations]
      - delete: Widget/a/w
        expect: [Passed/a/generation, Passed/a/version, Passed/a/labels, Passed/a/annotations]

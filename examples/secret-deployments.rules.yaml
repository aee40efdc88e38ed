# A Secret's change wakes the Deployments that use it. `referencedBy` indexes each Deployment under the names
# that `from` gives, so a change costs one look-up however many Deployments there are.
version: 1
predicates:
  pod: object.spec.template.spec
  containers: pod().containers + pod().initContainers
  secretNames: >-
    pod().volumes.map(v, v.secret.secretName) +
    pod().volumes.map(v, v.projected.sources.map(s, s.secret.name)).flatten() +
    containers().map(c, c.env.map(e, e.valueFrom.secretKeyRef.name)).flatten() +
    containers().map(c, c.envFrom.map(e, e.secretRef.name)).flatten()
rules:
  - name: secret-changed
    watch: Secret
    when: changed(object.data)
    map:
      - referencedBy: {kind: Deployment.apps, from: secretNames()}

version: 1
rules: secret-deployments.rules.yaml
tests:
  - name: every way of using a Secret counts, in its namespace only
    given:
      - &secret {apiVersion: v1, kind: Secret, metadata: {namespace: shop, name: db}, data: {password: b25l}}
      - &volume
        apiVersion: apps/v1
        kind: Deployment
        metadata: {namespace: shop, name: volume}
        spec: {template: {spec: {volumes: [{name: tmp, emptyDir: {}}, {name: db, secret: {secretName: db}}]}}}
      - apiVersion: apps/v1
        kind: Deployment
        metadata: {namespace: shop, name: projected}
        spec: {template: {spec: {volumes: [{name: all, projected: {sources: [{configMap: {name: ca}}, {secret: {name: db}}]}}]}}}
      - apiVersion: apps/v1
        kind: Deployment
        metadata: {namespace: shop, name: env}
        spec: {template: {spec: {containers: [{name: app, env: [{name: PASSWORD, valueFrom: {secretKeyRef: {name: db, key: password}}}]}]}}}
      - apiVersion: apps/v1
        kind: Deployment
        metadata: {namespace: shop, name: env-from}
        spec: {template: {spec: {containers: [{name: app}], initContainers: [{name: migrate, envFrom: [{secretRef: {name: db}}]}]}}}
      - apiVersion: apps/v1
        kind: Deployment
        metadata: {namespace: shop, name: config-map-of-that-name}
        spec: {template: {spec: {containers: [{name: app, envFrom: [{configMapRef: {name: db}}]}]}}}
      - apiVersion: apps/v1
        kind: Deployment
        metadata: {namespace: blog, name: volume}
        spec: {template: {spec: {volumes: [{name: db, secret: {secretName: db}}]}}}
    steps:
      - {patch: Secret/shop/db, with: {metadata: {labels: {team: shop}}}, expect: []}
      - patch: Secret/shop/db
        with: {data: {password: dHdv}}
        expect: [Deployment/shop/volume, Deployment/shop/projected, Deployment/shop/env, Deployment/shop/env-from]

  - name: a Secret's arrival counts, and a Deployment that stopped using it does not
    given: [*volume]
    steps:
      - {create: *secret, expect: [Deployment/shop/volume]}
      - {patch: Deployment/shop/volume, with: {spec: {template: {spec: {volumes: null}}}}, expect: []}
      - {delete: Secret/shop/db, expect: []}

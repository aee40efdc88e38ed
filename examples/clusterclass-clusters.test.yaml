version: 1
rules: clusterclass-clusters.rules.yaml
tests:
  - name: v1beta2 Clusters are found in the class's namespace and in others
    given:
      - {apiVersion: cluster.x-k8s.io/v1beta2, kind: ClusterClass, metadata: {namespace: classes, name: small}}
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Cluster
        metadata: {namespace: classes, name: beside}
        spec: {topology: {classRef: {name: small}}}
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Cluster
        metadata: {namespace: fleet, name: elsewhere}
        spec: {topology: {classRef: {name: small, namespace: classes}}}
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Cluster
        metadata: {namespace: fleet, name: of-a-namesake}
        spec: {topology: {classRef: {name: small}}}
      - {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: classes, name: classless}}
    steps:
      - {patch: ClusterClass/classes/small, with: {status: {observedGeneration: 1}}, expect: []}
      - patch: ClusterClass/classes/small
        with: {spec: {variables: [{name: region}]}}
        expect: [Cluster/classes/beside, Cluster/fleet/elsewhere]

  - name: v1beta1 Clusters are found in the class's namespace and in others
    given:
      - {apiVersion: cluster.x-k8s.io/v1beta1, kind: ClusterClass, metadata: {namespace: classes, name: small}}
      - apiVersion: cluster.x-k8s.io/v1beta1
        kind: Cluster
        metadata: {namespace: classes, name: beside}
        spec: {topology: {class: small}}
      - apiVersion: cluster.x-k8s.io/v1beta1
        kind: Cluster
        metadata: {namespace: fleet, name: elsewhere}
        spec: {topology: {class: small, classNamespace: classes}}
      - apiVersion: cluster.x-k8s.io/v1beta1
        kind: Cluster
        metadata: {namespace: fleet, name: of-a-namesake}
        spec: {topology: {class: small}}
      - {apiVersion: cluster.x-k8s.io/v1beta1, kind: Cluster, metadata: {namespace: classes, name: classless}}
    steps:
      - {patch: ClusterClass/classes/small, with: {status: {observedGeneration: 1}}, expect: []}
      - patch: ClusterClass/classes/small
        with: {spec: {variables: [{name: region}]}}
        expect: [Cluster/classes/beside, Cluster/fleet/elsewhere]

# A ClusterClass's change wakes the Clusters built from it, in any namespace. A Cluster that names no
# namespace for its class means its own.
version: 1
predicates:
  v1beta1: object.apiVersion == "cluster.x-k8s.io/v1beta1"
  className: "v1beta1() ? object.spec.topology.class : object.spec.topology.classRef.name"
  classNamespace: "v1beta1() ? object.spec.topology.classNamespace : object.spec.topology.classRef.namespace"
rules:
  - name: class-changed
    watch: ClusterClass.cluster.x-k8s.io
    when: generationChanged()
    map:
      - referencedBy:
          kind: Cluster.cluster.x-k8s.io
          from: className()
          namespace: classNamespace()
          allNamespaces: true

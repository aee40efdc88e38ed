# Cluster/app was not woken by:
#   set spec.template.spec.cpus of TestMachineTemplate/hosts back from 3
#   set spec.template.spec.cpus of TestMachineTemplate/hosts to 3
#   set metadata.labels["kubewake/added"] of TestMachineTemplate/hosts to "true"
#   set metadata.labels["kubewake/added"] of TestMachineTemplate/hosts back from "true"
version: 1
rules:
  - name: cluster-misses-testmachinetemplate-2
    watch: TestMachineTemplate.infrastructure.cluster.x-k8s.io
    when: 'changed(object.metadata.labels, object.spec.template.spec.cpus)'
    map:
      - owner: {kind: ClusterClass.cluster.x-k8s.io}
      - referencedBy: {kind: Cluster.cluster.x-k8s.io, from: object.spec.topology.classRef}

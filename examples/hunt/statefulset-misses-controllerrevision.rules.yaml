# StatefulSet/web was not woken by:
#   delete ControllerRevision/web-*
version: 1
rules:
  - name: statefulset-misses-controllerrevision
    watch: ControllerRevision.apps
    when: 'event == "delete" || became(deleting())'
    map:
      - owner: {kind: StatefulSet.apps}

# controller-runtime's change predicates. Upstream's filter updates only, so every other event passes.
version: 1
predicates:
  generationChanged:
    description: Drops updates that leave metadata.generation alone, such as writes to status; other events pass.
    expr: event == "generic" || changed(object.metadata.generation)

  resourceVersionChanged:
    description: Drops updates that leave metadata.resourceVersion alone; other events pass.
    expr: event == "generic" || changed(object.metadata.resourceVersion)

  labelChanged:
    description: Drops updates that leave the labels alone; other events pass.
    expr: event == "generic" || changed(object.metadata.labels)

  annotationChanged:
    description: Drops updates that leave the annotations alone; other events pass.
    expr: event == "generic" || changed(object.metadata.annotations)

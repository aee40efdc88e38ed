# Flux: Kustomizations, HelmReleases and HelmCharts that wait for `dependsOn` and for their sources.
#
# Each wait restates early returns of kustomize-controller, helm-controller or source-controller. They look at a dependency
# again every 30 s, and ignore a change of any annotation but their own.
version: 1

annotation: reconcile.fluxcd.io/requestedAt

mayBeAbsent:
  - "*.*.toolkit.fluxcd.io"

predicates:
  flux._ready: condition("Ready").status == "True" && object.status.observedGeneration == object.metadata.generation
  # Suspending is a choice, so a suspended object is reported only where others wait for it.
  flux._hasWork: "!deleting() && !object.spec.suspend && !flux._ready()"
  flux._says(reason): condition("Ready").reason == reason
  flux._message(text): condition("Ready").message.contains(text)
  flux._saysNoSource: flux._says("ArtifactFailed") && (flux._message("Source artifact not found") || flux._message("\" not found"))
  flux._saysNoChart: flux._says("SourceNotReady") || flux._says("ArtifactFailed") && flux._message("could not get Source object")
  flux._saysNoArtifact: condition("FetchFailed").reason in ["NoSourceArtifact", "SourceUnavailable"]
  flux._saysNoValues(plural): flux._message(plural + " \"") && flux._message("\" not found")
  flux._saysOldRevision: flux._message("revision is not up to date")
  flux._isNamedBy(o): >-
    o.status.conditions.exists(c, c.type == "Ready" &&
      c.message.contains("'" + object.metadata.namespace + "/" + object.metadata.name + "'"))
  # A `readyExpr` takes the place of the test for Ready, unless a feature gate adds it to that. Flux's message tells which.
  flux._plainDependencies: >-
    object.spec.dependsOn.filter(d,
      !has(d.readyExpr) || flux._message("/" + d.name + "' is not ready") && !flux._message("readyExpr"))

needs:
  flux._dependencies(kind):
    of: [{ref: {kind: $kind, from: flux._plainDependencies()}}]
    all: flux._ready()
    says: flux._says("DependencyNotReady") && !flux._message("readyExpr") && !flux._saysOldRevision()
    grace: 35s
  flux._resumedDependencies(kind):
    of: [{ref: {kind: $kind, from: flux._plainDependencies()}}]
    none: object.spec.suspend && (!flux._ready() || flux._isNamedBy(waiter))
    hint: It is suspended, so it does not get as far as its dependents need. `flux resume` lets it go on.
  flux._customDependencies(kind):
    of: [{ref: {kind: $kind, from: "object.spec.dependsOn.filter(d, has(d.readyExpr))"}}]
    all: true
  flux._namedDependency(kind):
    of: [{ref: {kind: $kind, from: object.spec.dependsOn}}]
    none: flux._isNamedBy(waiter)

# Each reconcile takes an object through `Ready=Unknown`. A wait that can hold has work only while the object says that it
# waits, or each wake would cause the next.
waits:
  - name: flux-kustomization
    waiter: Kustomization.kustomize.toolkit.fluxcd.io
    while: flux._hasWork() && (flux._says("DependencyNotReady") && !flux._saysOldRevision() || flux._saysNoSource())
    needs:
      - name: source
        of: [{ref: {kind: "*.source.toolkit.fluxcd.io", from: object.spec.sourceRef}}]
        any: has(object.status.artifact)
        says: flux._saysNoSource()
        grace: 35s
      - {use: flux._dependencies, with: {kind: Kustomization.kustomize.toolkit.fluxcd.io}, name: dependencies}
      - {use: flux._resumedDependencies, with: {kind: Kustomization.kustomize.toolkit.fluxcd.io}, name: resumed-dependencies}
      - {use: flux._customDependencies, with: {kind: Kustomization.kustomize.toolkit.fluxcd.io}, name: dependencies-with-ready-expr}

  # A dependency with the same source must also have applied the source's present revision.
  - name: flux-kustomization-revision
    waiter: Kustomization.kustomize.toolkit.fluxcd.io
    while: flux._hasWork() && flux._saysOldRevision()
    needs:
      - {use: flux._dependencies, with: {kind: Kustomization.kustomize.toolkit.fluxcd.io}, name: dependencies}
      - {use: flux._resumedDependencies, with: {kind: Kustomization.kustomize.toolkit.fluxcd.io}, name: resumed-dependencies}
      - name: revision
        of:
          - union:
              - - ref: {kind: "*.source.toolkit.fluxcd.io", from: object.spec.sourceRef}
                - lookup:
                    kind: Kustomization.kustomize.toolkit.fluxcd.io
                    fields: {status.lastAppliedRevision: object.status.artifact.revision}
                    allNamespaces: true
              # The needs above answer for these.
              - - ref: {kind: Kustomization.kustomize.toolkit.fluxcd.io, from: flux._plainDependencies()}
                - where: object.spec.suspend || !flux._ready()
          - where: flux._isNamedBy(waiter)
        any: true
        says: flux._saysOldRevision()
        grace: 35s
        hint: The dependency that its message names is Ready, and has yet to apply their source's latest revision.

  # The controller watches sources, so this holds for long only if that event was lost or the controller has stopped.
  - name: flux-kustomization-update
    waiter: Kustomization.kustomize.toolkit.fluxcd.io
    while: "!deleting() && !object.spec.suspend && flux._ready() && has(object.status.lastAttemptedRevision)"
    report: false
    needs:
      - name: new-revision
        of: [{ref: {kind: "*.source.toolkit.fluxcd.io", from: object.spec.sourceRef}}]
        any: >-
          object.status.artifact.revision != waiter.status.lastAttemptedRevision &&
          passed(timestamp(object.status.artifact.lastUpdateTime) + duration("35s"))
        says: flux._ready()
        grace: 35s

  # What only Flux can judge, it names in its message.
  - name: flux-kustomization-dependency
    waiter: Kustomization.kustomize.toolkit.fluxcd.io
    while: flux._hasWork() && flux._message("readyExpr eval")
    needs:
      - {use: flux._namedDependency, with: {kind: Kustomization.kustomize.toolkit.fluxcd.io}, name: dependency}

  - name: flux-release
    waiter: HelmRelease.helm.toolkit.fluxcd.io
    while: flux._hasWork() && (flux._says("DependencyNotReady") || flux._saysNoChart())
    needs:
      - {use: flux._dependencies, with: {kind: HelmRelease.helm.toolkit.fluxcd.io}, name: dependencies}
      - {use: flux._resumedDependencies, with: {kind: HelmRelease.helm.toolkit.fluxcd.io}, name: resumed-dependencies}
      - {use: flux._customDependencies, with: {kind: HelmRelease.helm.toolkit.fluxcd.io}, name: dependencies-with-ready-expr}
      - name: chart
        of:
          - union:
              - [{ref: {kind: "*.source.toolkit.fluxcd.io", from: object.spec.chartRef}}]
              - [{where: "!has(object.spec.chartRef)"}, {ref: {kind: HelmChart.source.toolkit.fluxcd.io, from: object.status.helmChart}}]
        all: >-
          has(object.status.artifact) &&
          (object.kind == "ExternalArtifact" ||
           object.status.observedGeneration == object.metadata.generation && condition("Stalled").status != "True")
        says: flux._saysNoChart()
        grace: 35s

  - name: flux-release-dependency
    waiter: HelmRelease.helm.toolkit.fluxcd.io
    while: flux._hasWork() && flux._message("readyExpr eval")
    needs:
      - {use: flux._namedDependency, with: {kind: HelmRelease.helm.toolkit.fluxcd.io}, name: dependency}

  - name: flux-release-values
    waiter: HelmRelease.helm.toolkit.fluxcd.io
    while: flux._hasWork() && flux._says("ValuesError")
    needs:
      - name: config-maps
        of: [{ref: {kind: ConfigMap, from: "object.spec.valuesFrom.filter(v, !v.optional)"}}]
        all: true
        says: flux._saysNoValues("configmaps")
      - name: secrets
        of: [{ref: {kind: Secret, from: "object.spec.valuesFrom.filter(v, !v.optional)"}}]
        all: true
        says: flux._saysNoValues("secrets")

  - name: flux-chart
    waiter: HelmChart.source.toolkit.fluxcd.io
    while: flux._hasWork() && flux._saysNoArtifact()
    needs:
      - name: source
        of: [{ref: {kind: "*.source.toolkit.fluxcd.io", from: object.spec.sourceRef}}]
        # An OCI HelmRepository is only an address.
        any: has(object.status.artifact) || object.spec.type == "oci"
        says: flux._saysNoArtifact()
        grace: 35s

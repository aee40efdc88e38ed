# Each test is named after the wait that it is about.
version: 1
packs: [flux]
tests:
  - name: "flux-kustomization: a source in another namespace, and then a dependency"
    given:
      - &base {apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {namespace: a, name: base, generation: 1}, spec: {suspend: true}}
    steps:
      - create:
          apiVersion: kustomize.toolkit.fluxcd.io/v1
          kind: Kustomization
          metadata: {namespace: a, name: app}
          spec: {sourceRef: &git {kind: GitRepository, name: git, namespace: flux}, dependsOn: [{name: base}]}
          status: &waiting {conditions: [{type: Ready, status: "False", reason: DependencyNotReady}]}
        blocked: {Kustomization/a/app: [source, dependencies, resumed-dependencies]}
      - create: &repository {apiVersion: source.toolkit.fluxcd.io/v1, kind: GitRepository, metadata: {namespace: flux, name: git}, status: {artifact: {revision: r1}}}
        blocked: {Kustomization/a/app: [dependencies, resumed-dependencies]}
      - {patch: Kustomization/a/base, with: {status: &ready {observedGeneration: 1, conditions: [{type: Ready, status: "True"}]}}, expect: [Kustomization/a/app]}
      - {patch: Kustomization/a/base, with: {spec: {suspend: null}}, blocked: {Kustomization/a/app: [dependencies]}}

  - name: "flux-kustomization-dependency: a readyExpr is left to Flux, which names the dependency"
    given: [*base, *repository]
    steps:
      - create:
          apiVersion: kustomize.toolkit.fluxcd.io/v1
          kind: Kustomization
          metadata: {namespace: a, name: app}
          spec: {sourceRef: *git, dependsOn: &custom [{name: base, readyExpr: dep.x}]}
          status: *waiting
        blocked: {Kustomization/a/app: []}
      - patch: Kustomization/a/app
        with: {status: &refused {conditions: [{type: Ready, status: "False", reason: DependencyNotReady, message: dependency 'a/base' is not ready according to readyExpr eval}]}}
        blocked: {Kustomization/a/app: [dependency]}

  - name: "flux-kustomization-revision: the dependency must have applied the source's revision"
    given: [*base, *repository]
    steps:
      - {patch: Kustomization/a/base, with: {spec: {suspend: null}, status: &changed {observedGeneration: 2, conditions: [{type: Ready, status: "True"}]}}}
      - create:
          apiVersion: kustomize.toolkit.fluxcd.io/v1
          kind: Kustomization
          metadata: {namespace: a, name: app}
          spec: {sourceRef: *git, dependsOn: [{name: base}]}
          status: {conditions: [{type: Ready, status: "False", reason: DependencyNotReady, message: dependency 'a/base' revision is not up to date}]}
        blocked: {Kustomization/a/app: [revision]}
      - {patch: Kustomization/a/base, with: {status: {lastAppliedRevision: r1}}, expect: [Kustomization/a/app], missed: [Kustomization/a/app]}

  - name: "flux-kustomization-update: a new revision that is not tried in its time"
    given: [*base, *repository]
    steps:
      - {patch: Kustomization/a/base, with: {spec: {suspend: null, sourceRef: *git}, status: *changed}, expect: []}
      - {patch: Kustomization/a/base, with: {status: {lastAttemptedRevision: r1}}, expect: []}
      - {patch: GitRepository/flux/git, with: {status: {artifact: {revision: r2, lastUpdateTime: "2000-01-01T00:00:00Z"}}}, expect: []}
      - {advance: 35s, expect: [Kustomization/a/base], missed: [Kustomization/a/base]}
      - {patch: Kustomization/a/base, with: {status: {lastAttemptedRevision: r2}}, missed: []}

  - name: "flux-release and flux-chart: from the repository to the release"
    given:
      - {apiVersion: source.toolkit.fluxcd.io/v1, kind: HelmChart, metadata: {namespace: flux, name: chart, generation: 1}, spec: {sourceRef: {kind: HelmRepository, name: charts}},
         status: {conditions: [{type: FetchFailed, status: "True", reason: SourceUnavailable}]}}
    steps:
      - create: {apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {namespace: a, name: app}, spec: {dependsOn: [{name: base}]}, status: {helmChart: flux/chart, conditions: [{type: Ready, status: "False", reason: DependencyNotReady}]}}
        blocked: {HelmRelease/a/app: [dependencies, chart], HelmChart/flux/chart: [source]}
      - create: {apiVersion: source.toolkit.fluxcd.io/v1, kind: HelmRepository, metadata: {namespace: flux, name: charts}, spec: {type: oci}}
        expect: [HelmChart/flux/chart]
      - create: &release {apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {namespace: a, name: base, generation: 1}, status: *ready}
        blocked: {HelmRelease/a/app: [chart]}
      - {patch: HelmChart/flux/chart, with: {status: {observedGeneration: 1, artifact: {revision: r1}, conditions: [{type: Ready, status: "True"}]}}, expect: [HelmRelease/a/app]}

  - name: "flux-release-dependency and flux-release-values: what a release says of itself"
    given:
      - *release
      - {apiVersion: source.toolkit.fluxcd.io/v1, kind: ExternalArtifact, metadata: {namespace: a, name: chart}, status: {artifact: {revision: r1}}}
    steps:
      - create:
          apiVersion: helm.toolkit.fluxcd.io/v2
          kind: HelmRelease
          metadata: {namespace: a, name: app}
          spec:
            chartRef: {kind: ExternalArtifact, name: chart}
            dependsOn: *custom
            valuesFrom: [{kind: ConfigMap, name: values}, {kind: Secret, name: extra, optional: true}]
          status: *refused
        blocked: {HelmRelease/a/app: [dependency]}
      - patch: HelmRelease/a/app
        with: {status: {conditions: [{type: Ready, status: "False", reason: ValuesError, message: 'configmaps "values" not found'}]}}
        blocked: {HelmRelease/a/app: [config-maps]}
      - {create: {apiVersion: v1, kind: ConfigMap, metadata: {namespace: a, name: values}}, expect: [HelmRelease/a/app], missed: [HelmRelease/a/app]}
      - {patch: HelmRelease/a/app, with: {status: {conditions: [{type: Ready, status: "False", reason: ValuesError, message: key not found}]}}, missed: []}

  - name: "flux-kustomization, flux-release and flux-chart: a reconcile is no reason for the next, however it ends"
    given:
      - *repository
      - {apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {namespace: a, name: app, generation: 1}, spec: {sourceRef: *git}, status: *ready}
      - {apiVersion: source.toolkit.fluxcd.io/v1, kind: HelmChart, metadata: {namespace: a, name: app, generation: 1}, spec: {sourceRef: *git}, status: *ready}
      - *release
    steps:
      - {patch: Kustomization/a/app, with: {status: &busy {conditions: [{type: Ready, status: Unknown, reason: Progressing}]}}, expect: []}
      - {patch: Kustomization/a/app, with: {status: *ready}, expect: []}
      - {patch: Kustomization/a/app, with: {spec: {path: ./other}}, expect: []}
      - {patch: Kustomization/a/app, with: {status: *busy}, expect: []}
      - {patch: Kustomization/a/app, with: {status: {conditions: [{type: Ready, status: "False", reason: Failed}]}}, expect: []}
      - {create: {apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {namespace: a, name: new}, spec: {sourceRef: *git}}, expect: []}
      - {patch: HelmChart/a/app, with: {status: *busy}, expect: []}
      - {patch: HelmRelease/a/base, with: {status: *busy}, expect: []}

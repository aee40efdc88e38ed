# A released chart names its image. In a checkout, build one with scripts/release and push it where your cluster can pull it.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# A rule file, as text (--set-file rules=FILE) or as YAML. A change is reloaded without a restart.
rules:
# In place of `rules`: an existing ConfigMap in the release's namespace, whose keys ending in .yaml are rule files.
rulesConfigMap: ""
# Any of capi, flux and k8s. They run with --only-missed, and the chart grants what they need. With no packs and no
# rules it runs capi, and flux if the cluster has Flux at the time of the install or upgrade.
packs: []
# Lets the packs read Secrets, and so enter workload clusters. Without it, those needs are unknown.
packsReadSecrets: false
# Logs and counts missed wake-ups, and writes nothing. It turns leaderElect off.
reportOnly: false
# What `kubewake rbac` prints for these rules, sinks and namespaces (--set-file roles=FILE). The chart names and
# binds those roles, and adds the one for its Lease. Required with rules of your own, unless rbac.create is false.
roles: ""
rbac:
  create: true
# A ValidatingAdmissionPolicy that limits the chart's `patch` to kubewake's annotations. It needs Kubernetes 1.30.
admissionPolicy:
  enabled: true
  # More keys to allow. Those of the packs, `rules`, `roles`, extraArgs and extraEnv are allowed already.
  annotations: []
# An existing service account to use, in place of one made for the release.
serviceAccountName: ""
# For the one that is made.
serviceAccountAnnotations: {}

# Any of stdout, annotate, webhook and stream.
sinks: [annotate]
# The namespaces to watch; all, if there is none.
namespaces: []
# A label selector for the objects that rules watch, to shard by.
selector: ""
# More flags for `kubewake run`, such as --resync=1h.
extraArgs: []
# The chart passes --keep-trying, unless this sets KUBEWAKE_KEEP_TRYING.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

webhook:
  url: ""
  # Secrets in the release's namespace, with the keys `token` and `ca.crt`.
  tokenSecret: ""
  caSecret: ""
stream:
  port: 7474
  # Required for this sink: a Secret with the key `token`.
  tokenSecret: ""

# With more than one, the others stand by.
replicas: 1
leaderElect: true
podDisruptionBudget:
  enabled: false
  maxUnavailable: 1
  # If it is given, it takes the place of maxUnavailable.
  minAvailable:

# Use "[::]" where pods have only IPv6 addresses.
listenAddress: 0.0.0.0
# For /healthz, /readyz and /metrics.
httpPort: 8080
# The pod is not ready until a kind that the rules or packs watch is installed. Turn this off if `helm install --wait`
# comes before those CRDs.
readyWhenGuarding: true
logFormat: json

# These two need the Prometheus Operator. Give them the labels by which your Prometheus selects them.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
# The alerts in files/alerts.yaml.
prometheusRule:
  enabled: false
  labels: {}
# files/dashboard.json in a ConfigMap, with the label that Grafana's sidecar looks for.
grafanaDashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
  annotations: {}

resources:
  requests: {cpu: 10m, memory: 32Mi}
# For every object, the pods included.
commonLabels: {}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# One without a labelSelector selects the release's pods.
topologySpreadConstraints: []

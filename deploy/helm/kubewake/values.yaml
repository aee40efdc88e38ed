# Required. No image is published: build deploy/Dockerfile and push it where your cluster can pull it.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# Required: the text of a rule file (--set-file rules=FILE). A change is reloaded without a restart.
rules: ""
# What `kubewake rbac` prints for these rules, sinks and namespaces (--set-file roles=FILE). The chart names and
# binds those roles, and adds the one for its Lease. Required, unless rbac.create is false.
roles: ""
rbac:
  create: true
# An existing service account to use, in place of one made for the release.
serviceAccountName: ""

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

# Use "[::]" where pods have only IPv6 addresses.
listenAddress: 0.0.0.0
# For /healthz, /readyz and /metrics.
httpPort: 8080
logFormat: json

resources:
  requests: {cpu: 10m, memory: 32Mi}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

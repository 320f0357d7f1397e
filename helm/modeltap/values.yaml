# Required: the image that you built and pushed, as NAME:TAG or NAME@DIGEST.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# Where pods have the sidecar. Each must exist, and gets the key, the hub's token and the settings.
namespaces: []

# false keeps the relay and turns everything behind it off, in each pod as it next starts.
analysis: true

# ALIAS: SNAPSHOT, or ALIAS: {snapshot, retires, upstream}. See docs/how-to/pins.md. No pod restarts.
pins: {}

# Where users reach the status page. Links in notifications and alerts start with it.
externalUrl: ""

# A Secret in the release's namespace with `read-token`, which the hub then requires of every reader.
readTokenSecret: ""

# An Ingress for the status page, at externalUrl. It requires readTokenSecret.
ingress:
  enabled: false
  className: ""
  annotations: {}
  tlsSecret: "" # for an https externalUrl. By default, the controller's certificate

# Where the hub sends incidents: see docs/how-to/notifications.md.
notify:
  secret: "" # a Secret in the release's namespace, with `urls` and optionally `signing-secret`

# Suites that the hub runs: see docs/how-to/canaries.md#run-on-a-schedule. Their interval and budget go in hub.settings.
canaries:
  suites: {} # NAME: text, as from --set-file canaries.suites.billing=canary/billing.yaml
  secret: "" # a Secret in the release's namespace, with a field for each suite's `key_env`

# A board that the hub follows, so that findings say who else sees them: see docs/how-to/board.md#subscribe.
subscription:
  url: ""
  pseudonyms: [] # what that board calls your observers, or [none]

# The guard is set in sidecar.settings.guard: see docs/how-to/guard.md.
guard:
  secret: "" # a Secret in the release's namespace, with the judge's key as `judge-key`. Sidecars read it as JUDGE_API_KEY

# What the hub, the shared proxy and the board listen on. In an IPv6 cluster, "::".
listenAddress: 0.0.0.0

keys:
  # A Secret in the release's namespace with `key`, `hub-token` and `admin-token`.
  # Without one, they are made once and then kept.
  existingSecret: ""
  # The Job that makes and copies them. Without it, give existingSecret, and put a Secret named
  # modeltap-sidecar with the same `key` and `hub-token` in each of `namespaces`.
  job: true

# For every pod of this chart. On OpenShift, set runAsUser and fsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
nodeSelector: {}
tolerations: []

hub:
  settings: {} # its settings file: see docs/reference/settings.md
  storage:
    size: 5Gi
    className: null # the cluster's default
  # These suit the defaults of max_streams and loaded_streams_mb.
  resources:
    requests: {cpu: 250m, memory: 768Mi}
    limits: {memory: 2Gi}
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  podLabels: {}
  affinity: {}
  priorityClassName: ""

# For every sidecar, and for the shared proxy.
sidecar:
  settings: {} # their settings file
  env: {} # NAME: value, such as HTTPS_PROXY or OTEL_EXPORTER_OTLP_ENDPOINT
  files: {} # NAME: text, which appears as /etc/modeltap/NAME

# One relay for applications that cannot have a sidecar. Their calls count as one service's.
proxy:
  enabled: false
  replicas: 2
  upstreams: {} # NAME: URL. By default, the three providers
  service: shared-proxy
  environment: "" # by default, the release's namespace
  gracePeriodSeconds: 600 # for open calls to finish
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 768Mi}
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  podLabels: {}
  affinity: {}
  priorityClassName: ""

# A board for several organisations: see docs/how-to/board.md. Give its Service an Ingress with TLS.
board:
  enabled: false
  url: "" # required: the address that observers use
  minIntervalMinutes: 10
  graceHours: 6
  storage:
    size: 5Gi
    className: null
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 768Mi}
  podAnnotations: {}
  podLabels: {}
  affinity: {}
  priorityClassName: ""

# These three need the Prometheus Operator.
monitoring:
  serviceMonitor: false # the hub and the board
  podMonitor: false # sidecars and the shared proxy
  prometheusRule: false
  runbookUrl: "" # your copy of docs/runbooks.md, for each alert's `runbook_url`
  labels: {} # by which your Prometheus selects them, such as `release: kube-prometheus-stack`
  interval: 30s

# ConfigMaps for Grafana's dashboard loader.
dashboards:
  enabled: false
  labels: {grafana_dashboard: "1"}
  annotations: {}

# A ConfigMap with the pipelines that copy GenAI spans from your OpenTelemetry Collector to the hub.
collector:
  namespace: "" # the Collector's. Without it, no ConfigMap is rendered
  hubs: [] # as HOST:4317, for several hubs. The default is this release's

# Limits who reaches the hub and the shared proxy. Applications' pods get no policy.
networkPolicy:
  enabled: false
  senders: [] # peers beside `namespaces`, such as a Collector
  scrapers: [] # peers that may reach admin ports: Prometheus, and the ingress controller

image:
  # A published chart names its image here. From the source, build the Dockerfile and name yours.
  repository: moorage
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Pods and reservations with one of these as their schedulerName are Moorage's to place.
# The first also names the Lease, so keep it the same across upgrades.
schedulerNames: [moorage]
# Another scheduler on the same nodes, such as default-scheduler. It is kept out of reserved room,
# and the owners that it refuses are bound into their reservations.
beside: ""
# spread prefers the emptiest node, pack the fullest.
strategy: spread
# After this many seconds, a gang that was left half bound is released. Empty means 120.
gangBindingTimeout:
# Who gives node pools their nodes. Empty leaves pools alone, karpenter adds borrowing to a running
# Karpenter, lead also chooses and consolidates the nodes of the pods that name Moorage, and full
# makes every NodeClaim and gives nodes up too, where no Karpenter runs.
provisioner: ""
fleet:
  # Be the scheduler of a Karmada control plane, and not of pods. Give it a release of its own.
  enabled: false
  # A Secret whose key `kubeconfig` reaches Karmada's API server. If empty, the pod's service
  # account is used, and this cluster must be the hub.
  kubeconfigSecret: ""
  # Members to read for their exact room: the Cluster's name, and a Secret with a `kubeconfig`.
  members: {}
  # Bindings to evict from tainted clusters in a second. 0 leaves that to Karmada's taint manager.
  evictionRate: 0.5
# Give Moorage the new pods of namespaces labelled moorage.dev/scheduler=NAME, where NAME is the
# first of schedulerNames. The cluster must serve MutatingAdmissionPolicy.
admissionPolicy: false
# Log what would be done, with permission to read and nothing else.
dryRun: false
log:
  level: info
  format: json

# One is active. The others wait for the Lease.
replicas: 2
# Serves /healthz, /readyz and /metrics.
port: 10270
resources:
  requests: {cpu: 500m, memory: 512Mi}
priorityClassName: system-cluster-critical
# Add the ResourceQuota without which GKE admits no pod of a critical class. It limits nothing.
criticalQuota: true
# Give the Lease's requests the API server's priority level for leader election.
flowSchema: true
nodeSelector: {}
tolerations: []
# Replaces the default, which prefers to keep the replicas on different nodes.
affinity: {}
podLabels: {}
podAnnotations: {}

# These two need the Prometheus Operator. Give them the labels that your Prometheus selects.
podMonitor:
  enabled: false
  labels: {}
  # Prometheus's own if empty.
  interval: ""
alerts:
  enabled: false
  labels: {}
  # The job that Moorage is scraped under, if podMonitor is not what scrapes it.
  job: ""
  # The names of alerts to leave out.
  disabled: []
# A ConfigMap with the Grafana dashboard.
dashboard:
  enabled: false
  # If empty, grafana_dashboard: "1", which Grafana's sidecar looks for.
  labels: {}

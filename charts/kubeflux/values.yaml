# No image is published yet: build one with `make image`, push it, and name it here.
image:
  repository: kubeflux
  tag: ""  # else the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2  # one leads, and the others stand by

# The config file; see docs/config.md. The chart sets its leaderElection.namespace and kueue.enabled.
config: {}

# Where the nodes are, as JGF or Slurm's topology.conf; see docs/topology.md. A change needs no restart.
topology:
  text: ""  # --set-file topology.text=FILE
  configMap: ""  # or one of yours, in the release's namespace; its file may be gzipped
  key: topology  # the file's name in the ConfigMap

crds:
  kubeflux: true  # the group kubeflux.io. Turn it off if `kubeflux crds`, or another release, has installed it
  podGroup: false  # leave these off where scheduler-plugins, or an exporter, has installed them
  nodeResourceTopology: false

kueue:
  enabled: false  # answer the AdmissionCheck kubeflux.io/fit

extender:
  enabled: false  # needs `replicas: 1`, since kube-scheduler must reach the leader
  tlsSecret: ""  # with tls.crt, tls.key and ca.crt
  insecure: false
  nodeName: ""  # without it the pod needs kube-scheduler, which places nothing while the extender is away

dispatch:
  enabled: false
  kubeconfigSecret: ""  # with one key for each worker
  workers: []
  workerLostTimeout: 15m

monitoring:
  enabled: false  # a PodMonitor, alert rules and a dashboard; needs the Prometheus operator
  labels: {}  # those that your Prometheus selects by, such as {release: kube-prometheus-stack}

# For up to 5,000 nodes and 50,000 pods; docs/performance.md has the measurements.
resources:
  shim:
    requests: {cpu: 500m, memory: 384Mi}
  sidecar:
    requests: {cpu: 250m, memory: 256Mi}
  dispatch:
    requests: {cpu: 100m, memory: 128Mi}

priorityClassName: ""  # else system-cluster-critical in kube-system; with none, a job can preempt the scheduler
nodeSelector: {}
tolerations: []

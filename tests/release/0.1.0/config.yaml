version: 1
profiles:
- schedulerName: kubeflux
  strategy: pack
  plugins: []
backfill:
  enabled: true
  depth: 1
  estimates: 16
  drainAfter: 15m
preemption:
  enabled: true
gangs:
  timeout: 2m
  avoidRefusingNode: 5m
client:
  qps: 0
  burst: 100
  concurrency: 64
  bindTimeout: 5s
leaderElection:
  namespace: kube-system
  name: ''
extender:
  schedulerNames:
  - default-scheduler
  gatherTimeout: 20s
kueue:
  enabled: true
  hold: 5m
sidecar:
  topologyLevels: []
  excludedLabel: ''
  searchBudget: 200000
  holdTtl: 10m
  numa:
    cache: predict
    staleAfter: 5m
  limits:
    messageBytes: 67108864
    concurrentCalls: 256
    holdsPerClient: 10000
    shapes: 2048
    tombstones: 100000

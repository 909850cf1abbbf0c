# For `kube-scheduler --config`, beside `kubeflux run --extender 127.0.0.1:4243`.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
percentageOfNodesToScore: 100  # or the planned node may not be among those offered
extenders:
  - urlPrefix: http://127.0.0.1:4243
    filterVerb: filter
    prioritizeVerb: prioritize
    bindVerb: bind
    weight: 1
    nodeCacheCapable: true
    httpTimeout: 30s  # longer than extender.gatherTimeout
    ignorable: false  # or gangs are placed pod by pod while kubeflux is away

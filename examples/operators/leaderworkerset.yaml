# Two gangs of 2, each of which starts by itself.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: leaderworkerset}
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    workerTemplate:
      spec:
        schedulerName: kubeflux
        containers:
          - {name: main, image: example.com/train:1, resources: {limits: {nvidia.com/gpu: 1}}}

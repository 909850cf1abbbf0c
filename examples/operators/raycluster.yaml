# A gang of 4: the head and three workers.
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: raycluster}
spec:
  headGroupSpec:
    template: &pod
      spec:
        schedulerName: kubeflux
        containers:
          - {name: main, image: example.com/train:1, resources: {limits: {nvidia.com/gpu: 1}}}
  workerGroupSpecs:
    - {groupName: gpu, replicas: 3, minReplicas: 3, maxReplicas: 3, template: *pod}

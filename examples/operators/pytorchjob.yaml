# A gang of 4, which gives its room back if it lacks a member for 15 minutes.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: pytorchjob
  annotations: {kubeflux.io/requeue-after: 15m}
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template: &pod
        spec:
          schedulerName: kubeflux
          containers:
            - {name: pytorch, image: example.com/train:1, resources: {limits: {nvidia.com/gpu: 1}}}
    Worker: {replicas: 3, template: *pod}

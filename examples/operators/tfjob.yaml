# A gang of 4.
apiVersion: kubeflow.org/v1
kind: TFJob
metadata: {name: tfjob}
spec:
  tfReplicaSpecs:
    Chief:
      replicas: 1
      template: &pod
        spec:
          schedulerName: kubeflux
          containers:
            - {name: tensorflow, image: example.com/train:1, resources: {limits: {nvidia.com/gpu: 1}}}
    Worker: {replicas: 3, template: *pod}

# A gang of 4: the head, two workers, and the submitter, which is made once they are ready.
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: rayjob}
spec:
  entrypoint: python train.py
  rayClusterSpec:
    headGroupSpec:
      template: &pod
        spec:
          schedulerName: kubeflux
          containers:
            - {name: main, image: example.com/train:1, resources: {limits: {nvidia.com/gpu: 1}}}
    workerGroupSpecs:
      - {groupName: gpu, replicas: 2, minReplicas: 2, maxReplicas: 2, template: *pod}
  submitterPodTemplate:
    spec:
      schedulerName: kubeflux
      restartPolicy: Never
      containers:
        - {name: submitter, image: example.com/train:1, resources: {requests: {cpu: 500m}}}

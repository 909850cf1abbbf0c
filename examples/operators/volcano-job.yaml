# A gang of 4, of which 3 are enough to start.
# Volcano's scheduler, or a profile of that name, must mark its group Inqueue: see docs/migrating.md.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: volcano-job}
spec:
  schedulerName: kubeflux
  minAvailable: 3
  tasks:
    - name: worker
      replicas: 4
      minAvailable: 3
      template:
        spec:
          containers:
            - {name: main, image: example.com/train:1, resources: {limits: {nvidia.com/gpu: 1}}}

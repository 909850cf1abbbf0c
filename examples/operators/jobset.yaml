# A gang of 4. The workers are made once the leader is ready, and their room is kept for up to 20 minutes.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: jobset
  annotations: {kubeflux.io/keep-room-for: 20m}
spec:
  replicatedJobs:
    - name: leader
      template:
        spec:
          template: &pod
            spec:
              schedulerName: kubeflux
              containers:
                - {name: main, image: example.com/train:1, resources: {limits: {nvidia.com/gpu: 1}}}
    - name: workers
      dependsOn: [{name: leader, status: Ready}]
      template:
        spec: {parallelism: 3, completions: 3, template: *pod}

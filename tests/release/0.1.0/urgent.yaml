apiVersion: batch/v1
kind: Job
metadata: {name: urgent, annotations: {kubeflux.io/expected-runtime: 30m}}
spec:
  template:
    spec:
      schedulerName: kubeflux
      priorityClassName: urgent
      restartPolicy: Never
      containers: [{name: main, image: "registry.invalid/app:1", resources: {limits: {nvidia.com/gpu: 4}}}]

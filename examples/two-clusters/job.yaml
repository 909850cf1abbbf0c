apiVersion: batch/v1
kind: Job
metadata: {name: roaming}
spec:
  managedBy: kubeflux.io/dispatch
  parallelism: 3
  completions: 3
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: worker
          image: busybox:1.37
          command: [sleep, "5"]
          resources:
            limits: {nvidia.com/gpu: 8}

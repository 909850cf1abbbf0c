# Six whole GPU nodes. Beside train.yaml, on the lab, it has to wait.
apiVersion: batch/v1
kind: Job
metadata:
  name: large
  annotations:
    kubeflux.io/expected-runtime: 4h
spec:
  parallelism: 6
  completions: 6
  completionMode: Indexed
  template:
    metadata:
      annotations:
        lab.kubeflux.io/runtime: 4h  # how long the lab's kubelet pretends to run it
    spec:
      schedulerName: kubeflux
      restartPolicy: Never
      containers:
        - name: worker
          image: busybox:1.37
          command: [sleep, 4h]
          resources:
            limits: {nvidia.com/gpu: 8}

# Three whole GPU nodes in one rack. The rack's key is the one that `kubeflux lab` uses.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  annotations:
    kubeflux.io/required-topology: example.com/rack
    kubeflux.io/expected-runtime: 4h
spec:
  parallelism: 3
  completions: 3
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

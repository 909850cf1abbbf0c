# A plain Job is a gang: all four pods start together, or none does.
apiVersion: batch/v1
kind: Job
metadata:
  name: pi
  annotations:
    kubeflux.io/expected-runtime: 5s
spec:
  parallelism: 4
  completions: 4
  template:
    spec:
      schedulerName: kubeflux
      restartPolicy: Never
      containers:
        - name: pi
          image: busybox:stable
          command: [sh, -c, "echo 'scale=500; 4*a(1)' | BC_LINE_LENGTH=0 bc -l"]
          resources:
            requests: {cpu: 100m, memory: 64Mi}

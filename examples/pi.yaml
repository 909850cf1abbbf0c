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
          image: perl:5.40-slim
          command: [perl, -Mbignum=bpi, -le, print bpi(500)]
          resources:
            requests: {cpu: 100m, memory: 64Mi}

# Pods of different shapes, placed together.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: mpi}
spec: {minMember: 2}
---
apiVersion: v1
kind: Pod
metadata:
  name: mpi-launcher
  labels: {scheduling.x-k8s.io/pod-group: mpi}
spec:
  schedulerName: kubeflux
  restartPolicy: Never
  containers:
    - {name: main, image: "busybox:1.37", command: ["true"], resources: {requests: {cpu: 50m}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: mpi-worker
  labels: {scheduling.x-k8s.io/pod-group: mpi}
spec:
  schedulerName: kubeflux
  restartPolicy: Never
  containers:
    - {name: main, image: "busybox:1.37", command: ["true"], resources: {requests: {cpu: 200m}}}

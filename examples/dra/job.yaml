# Two pods that each get half of a partitioned GPU and 20 GiB of a shared one, and print what they see.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.example.com
spec:
  selectors:
    - cel: {expression: device.driver == "gpu.example.com"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: half-and-share
spec:
  spec:
    devices:
      requests:
        - name: half
          exactly:
            deviceClassName: gpu.example.com
            selectors:
              - cel: {expression: 'device.attributes["gpu.example.com"].kind == "half"'}
        - name: share
          exactly:
            deviceClassName: gpu.example.com
            selectors:
              - cel: {expression: 'device.attributes["gpu.example.com"].kind == "shareable"'}
            capacity:
              requests: {memory: 15Gi}  # the driver's policy rounds it up
---
apiVersion: batch/v1
kind: Job
metadata:
  name: devices
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      schedulerName: kubeflux
      restartPolicy: Never
      resourceClaims:
        - {name: gpus, resourceClaimTemplateName: half-and-share}
      containers:
        - name: main
          image: busybox:stable
          command: [sh, -c, "env | grep ^GPU_"]
          resources:
            claims: [{name: gpus}]

# A gang of 4. The driver is bound only when its executors will fit too.
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata: {name: sparkapplication}
spec:
  type: Python
  mode: cluster
  sparkVersion: 4.0.0
  image: example.com/etl:1
  mainApplicationFile: local:///etl.py
  driver: {schedulerName: kubeflux, cores: 1, memory: 1g}
  executor: {schedulerName: kubeflux, cores: 2, memory: 4g, instances: 3}

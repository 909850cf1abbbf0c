# A gang of 4. The runtime names the scheduler, for every TrainJob that uses it.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata: {name: torch}
spec:
  mlPolicy: {numNodes: 1, torch: {}}
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
            spec:
              template:
                spec:
                  schedulerName: kubeflux
                  containers:
                    - {name: node, image: example.com/train:1, resources: {limits: {nvidia.com/gpu: 1}}}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {name: trainjob}
spec:
  runtimeRef: {kind: TrainingRuntime, name: torch}
  trainer: {numNodes: 4}

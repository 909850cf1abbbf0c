# A gang of 4. The launcher is made last, and its room is kept.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: {name: mpijob}
spec:
  launcherCreationPolicy: WaitForWorkersReady
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template: &pod
        spec:
          schedulerName: kubeflux
          containers:
            - {name: main, image: example.com/train:1, resources: {limits: {nvidia.com/gpu: 1}}}
    Worker: {replicas: 3, template: *pod}

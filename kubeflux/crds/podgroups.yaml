# Accepts the same objects as the PodGroup of kubernetes-sigs/scheduler-plugins. Install only one of the two.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.x-k8s.io
spec:
  group: scheduling.x-k8s.io
  scope: Namespaced
  names: {kind: PodGroup, plural: podgroups, singular: podgroup, shortNames: [pg, pgs]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: MinMember, type: integer, jsonPath: .spec.minMember}
        - {name: Running, type: integer, jsonPath: .status.running}
        - {name: Succeeded, type: integer, jsonPath: .status.succeeded}
        - {name: Failed, type: integer, jsonPath: .status.failed}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: Pods that start together or not at all. They join by the label scheduling.x-k8s.io/pod-group.
          properties:
            spec:
              type: object
              properties:
                minMember:
                  description: No member is placed until this many can be.
                  type: integer
                  format: int32
                  minimum: 1
                minResources:
                  description: What the whole gang needs, counting pods that do not exist yet.
                  type: object
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    pattern: '^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$'
                scheduleTimeoutSeconds:
                  description: How long one attempt may last before the gang is tried afresh. 0 means the default.
                  type: integer
                  format: int32
            status:
              type: object
              properties:
                phase: {type: string, description: "Pending, Scheduling, Running, Finished or Failed."}
                running: {type: integer, format: int32, description: Members that are running.}
                succeeded: {type: integer, format: int32, description: Members that ended well.}
                failed: {type: integer, format: int32, description: Members that ended badly.}
                occupiedBy: {type: string, description: The workload that owns the members.}
                scheduleStartTime: {type: string, format: date-time, description: When scheduling began.}

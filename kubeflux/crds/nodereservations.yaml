apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodereservations.kubeflux.io
spec:
  group: kubeflux.io
  scope: Cluster
  names:
    kind: NodeReservation
    listKind: NodeReservationList
    plural: nodereservations
    singular: nodereservation
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Start, type: string, jsonPath: .spec.start}
        - {name: End, type: string, jsonPath: .spec.end}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Nodes, type: integer, jsonPath: .status.nodes}
        - {name: Overrunning, type: integer, jsonPath: .status.overrunning}
        - {name: Namespaces, type: string, jsonPath: .spec.namespaces, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Keeps nodes free for a time. kubeflux starts work on them only if it will end before then.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [start, end, nodeSelector]
              x-kubernetes-validations:
                - {rule: self.end > self.start, message: end must be after start, fieldPath: .end}
              properties:
                start: {type: string, format: date-time}
                end: {type: string, format: date-time}
                namespaces:
                  description: Who may use the nodes meanwhile. Empty means nobody, as for maintenance.
                  type: array
                  maxItems: 1000
                  items: {type: string, maxLength: 63, pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"}
                nodeSelector:
                  description: The nodes, by their labels. An empty selector takes every node.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
                    matchLabels:
                      type: object
                      additionalProperties: {type: string}
                    matchExpressions:
                      type: array
                      maxItems: 100
                      items:
                        type: object
                        required: [key, operator]
                        x-kubernetes-validations:
                          - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                            message: In and NotIn need values, and the other operators take none
                        properties:
                          key: {type: string}
                          operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                          values:
                            type: array
                            items: {type: string}
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                phase: {type: string, description: "Upcoming, Active or Ended."}
                nodes: {type: integer, description: How many the selector takes.}
                overrunning: {type: integer, description: How many gangs will not have left by the start.}
                overruns:
                  description: The 20 of those gangs that end last.
                  type: array
                  items:
                    type: object
                    properties:
                      gang: {type: string}
                      pods: {type: integer}
                      end: {type: string, description: Absent if nobody knows.}

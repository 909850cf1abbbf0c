apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: teams.kubeflux.io
spec:
  group: kubeflux.io
  scope: Cluster
  names:
    kind: Team
    listKind: TeamList
    plural: teams
    singular: team
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Parent, type: string, jsonPath: .spec.parent}
        - {name: Quota, type: string, jsonPath: .spec.quota}
        - {name: Borrowed, type: string, jsonPath: .status.borrowed}
        - {name: Waiting, type: integer, jsonPath: .status.waitingGangs}
        - {name: Valid, type: string, jsonPath: '.status.conditions[?(@.type=="Valid")].status'}
        - {name: Limit, type: string, jsonPath: .spec.limit, priority: 1}
        - {name: Used, type: string, jsonPath: .status.used, priority: 1}
        - {name: Weight, type: string, jsonPath: .spec.weight, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A share of the cluster for the pods of some namespaces. Teams form a tree.
          type: object
          properties:
            spec:
              type: object
              properties:
                parent:
                  description: The Team whose quota and limit this one's use also counts against.
                  type: string
                  maxLength: 253
                namespaces:
                  description: Whose pods may use it.
                  type: array
                  maxItems: 1000
                  items: {type: string, maxLength: 63, pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"}
                namespaceSelector:
                  description: More such namespaces, by their labels. An empty selector takes every namespace.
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
                quota:
                  description: >-
                    What is guaranteed, by resource: lent while idle, and taken back. DRA devices are
                    CLASS.deviceclass.resource.k8s.io/devices.
                  type: object
                  maxProperties: 64
                  additionalProperties: &amount
                    x-kubernetes-int-or-string: true
                    anyOf: [{type: integer}, {type: string}]
                    minimum: 0
                    maxLength: 32
                    pattern: '^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$'
                limit:
                  description: What is never passed, by resource. A resource that is left out has no limit.
                  type: object
                  maxProperties: 64
                  additionalProperties: *amount
                weight:
                  description: Its share, among its siblings, of what the quotas leave. Unset means 1, and 0 comes last.
                  type: number
                  minimum: 0
                  maximum: 1000000
                minRuntime:
                  description: No reclaim takes a gang that has run for less, such as 10m or 1h30m.
                  type: string
                  maxLength: 32
                  pattern: '^([0-9]+(\.[0-9]+)?[smhd]){1,4}$'
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                used:
                  description: What its pods and holds take, with its descendants'.
                  type: object
                  additionalProperties: {type: string}
                borrowed:
                  description: The part of that which is above its quota.
                  type: object
                  additionalProperties: {type: string}
                waitingGangs: {type: integer, description: "How many gangs wait, with its descendants'."}
                waitingPods: {type: integer, description: How many pods of those gangs wait.}
                conditions:
                  description: Valid is False while the Team has a mistake, and its message names each.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
                      observedGeneration: {type: integer, format: int64}

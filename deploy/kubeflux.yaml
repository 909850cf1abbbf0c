---
# Source: kubeflux/templates/scheduler.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kubeflux
  namespace: kube-system
spec:
  minAvailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: kubeflux
      app.kubernetes.io/instance: kubeflux
      app.kubernetes.io/component: scheduler

---
# Source: kubeflux/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kubeflux
  namespace: kube-system
---
# Source: kubeflux/templates/scheduler.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: kubeflux
  namespace: kube-system
  labels: {kubeflux.io/config: "true"}
data:
  config.yaml: |
    kueue:
      enabled: false
    leaderElection:
      namespace: kube-system
---
# Source: kubeflux/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: nodereservations.kubeflux.io
spec:
  group: kubeflux.io
  names:
    kind: NodeReservation
    listKind: NodeReservationList
    plural: nodereservations
    singular: nodereservation
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.start
      name: Start
      type: string
    - jsonPath: .spec.end
      name: End
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.overrunning
      name: Overrunning
      type: integer
    - jsonPath: .spec.namespaces
      name: Namespaces
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Keeps nodes free for a time. kubeflux starts work on them only
          if it will end before then.
        properties:
          spec:
            properties:
              end:
                format: date-time
                type: string
              namespaces:
                description: Who may use the nodes meanwhile. Empty means nobody,
                  as for maintenance.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 1000
                type: array
              nodeSelector:
                description: The nodes, by their labels. An empty selector takes every
                  node.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and the other operators
                          take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                          && size(self.values) > 0)
                    maxItems: 100
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              start:
                format: date-time
                type: string
            required:
            - start
            - end
            - nodeSelector
            type: object
            x-kubernetes-validations:
            - fieldPath: .end
              message: end must be after start
              rule: self.end > self.start
          status:
            properties:
              nodes:
                description: How many the selector takes.
                type: integer
              observedGeneration:
                format: int64
                type: integer
              overrunning:
                description: How many gangs will not have left by the start.
                type: integer
              overruns:
                description: The 20 of those gangs that end last.
                items:
                  properties:
                    end:
                      description: Absent if nobody knows.
                      type: string
                    gang:
                      type: string
                    pods:
                      type: integer
                  type: object
                type: array
              phase:
                description: Upcoming, Active or Ended.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
# Source: kubeflux/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: teams.kubeflux.io
spec:
  group: kubeflux.io
  names:
    kind: Team
    listKind: TeamList
    plural: teams
    singular: team
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.parent
      name: Parent
      type: string
    - jsonPath: .spec.quota
      name: Quota
      type: string
    - jsonPath: .status.borrowed
      name: Borrowed
      type: string
    - jsonPath: .status.waitingGangs
      name: Waiting
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Valid")].status
      name: Valid
      type: string
    - jsonPath: .spec.limit
      name: Limit
      priority: 1
      type: string
    - jsonPath: .status.used
      name: Used
      priority: 1
      type: string
    - jsonPath: .spec.weight
      name: Weight
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A share of the cluster for the pods of some namespaces. Teams
          form a tree.
        properties:
          spec:
            properties:
              limit:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  maxLength: 32
                  minimum: 0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                  x-kubernetes-int-or-string: true
                description: What is never passed, by resource. A resource that is
                  left out has no limit.
                maxProperties: 64
                type: object
              minRuntime:
                description: No reclaim takes a gang that has run for less, such as
                  10m or 1h30m.
                maxLength: 32
                pattern: ^([0-9]+(\.[0-9]+)?[smhd]){1,4}$
                type: string
              namespaceSelector:
                description: More such namespaces, by their labels. An empty selector
                  takes every namespace.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and the other operators
                          take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                          && size(self.values) > 0)
                    maxItems: 100
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              namespaces:
                description: Whose pods may use it.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 1000
                type: array
              parent:
                description: The Team whose quota and limit this one's use also counts
                  against.
                maxLength: 253
                type: string
              quota:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  maxLength: 32
                  minimum: 0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                  x-kubernetes-int-or-string: true
                description: 'What is guaranteed, by resource: lent while idle, and
                  taken back. DRA devices are CLASS.deviceclass.resource.k8s.io/devices.'
                maxProperties: 64
                type: object
              weight:
                description: Its share, among its siblings, of what the quotas leave.
                  Unset means 1, and 0 comes last.
                maximum: 1000000
                minimum: 0
                type: number
            type: object
          status:
            properties:
              borrowed:
                additionalProperties:
                  type: string
                description: The part of that which is above its quota.
                type: object
              conditions:
                description: Valid is False while the Team has a mistake, and its
                  message names each.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                format: int64
                type: integer
              used:
                additionalProperties:
                  type: string
                description: What its pods and holds take, with its descendants'.
                type: object
              waitingGangs:
                description: How many gangs wait, with its descendants'.
                type: integer
              waitingPods:
                description: How many pods of those gangs wait.
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}

---
# Source: kubeflux/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubeflux
rules:
  - {apiGroups: [""], resources: [namespaces, nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, delete]}
  - {apiGroups: [""], resources: [limitranges], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [get, list, watch, patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, patch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list, watch, patch]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs, tfjobs, mpijobs], verbs: [list, watch, patch]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [list, watch, patch]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainingruntimes, clustertrainingruntimes], verbs: [list, watch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list, watch, patch]}
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs], verbs: [list, watch, patch]}
  - {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications], verbs: [list, watch, patch]}
  - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [list, watch, patch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses, podgroups, workloads], verbs: [list, watch]}
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceslices, resourceclaimtemplates]
    verbs: [list, watch]
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [patch]}
  - {apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [scheduling.x-k8s.io], resources: [podgroups/status], verbs: [patch]}
  - {apiGroups: [scheduler.grove.io], resources: [podgangs], verbs: [list, watch]}
  - {apiGroups: [scheduler.grove.io], resources: [podgangs/status], verbs: [patch]}
  - {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list, watch, patch]}
  - {apiGroups: [kubeflux.io], resources: [nodereservations, teams], verbs: [list, watch]}
  - {apiGroups: [kubeflux.io], resources: [nodereservations/status, teams/status], verbs: [patch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [topologies], verbs: [list, watch]}
---
# Source: kubeflux/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kubeflux
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubeflux}
subjects: [{kind: ServiceAccount, name: kubeflux, namespace: kube-system}]
---
# Source: kubeflux/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubeflux
  namespace: kube-system
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kubeflux, kubeflux-dispatch]
    verbs: [get, list, watch, update]
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kubeflux-usage], verbs: [get, update]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kubeflux-history], verbs: [get, update]}
---
# Source: kubeflux/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubeflux
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubeflux}
subjects: [{kind: ServiceAccount, name: kubeflux, namespace: kube-system}]

---
# Source: kubeflux/templates/scheduler.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kubeflux
  namespace: kube-system
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: kubeflux
      app.kubernetes.io/instance: kubeflux
      app.kubernetes.io/component: scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kubeflux
        app.kubernetes.io/instance: kubeflux
        app.kubernetes.io/component: scheduler
      annotations:
        checksum/config: cfe08fb8ba38ba2e10378130679f6ce2ab15c269aee595bc9f01704d0252e933
    spec:
      serviceAccountName: kubeflux
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: kubeflux, app.kubernetes.io/component: scheduler}
      priorityClassName: "system-cluster-critical"
      containers:
        - name: shim
          image: kubeflux:0.1.0
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: {"requests":{"cpu":"500m","memory":"384Mi"}}
          ports: [{name: shim, containerPort: 8080}]
          readinessProbe: {httpGet: {path: /readyz, port: 8080}, periodSeconds: 5, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: 8080}, periodSeconds: 20, timeoutSeconds: 10}
          args:
            - shim
            - --config=/etc/kubeflux/config.yaml
            - --http=:8080
            - --insecure
            - --sidecar=127.0.0.1:4242
            - --leader-elect
          volumeMounts:
            - {name: config, mountPath: /etc/kubeflux}
        - name: sidecar
          image: kubeflux:0.1.0
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: {"requests":{"cpu":"250m","memory":"256Mi"}}
          ports: [{name: sidecar, containerPort: 8081}]
          readinessProbe: {httpGet: {path: /readyz, port: 8081}, periodSeconds: 5, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: 8081}, periodSeconds: 20, timeoutSeconds: 10}
          args:
            - sidecar
            - --config=/etc/kubeflux/config.yaml
            - --http=:8081
            - --insecure
            - --listen=127.0.0.1:4242
          volumeMounts:
            - {name: config, mountPath: /etc/kubeflux}
      volumes:
        - {name: config, configMap: {name: kubeflux}}

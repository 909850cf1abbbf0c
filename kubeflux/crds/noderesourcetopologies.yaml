# Accepts the v1alpha2 objects that topology exporters write. If an exporter brings its own definition, keep that.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderesourcetopologies.topology.node.k8s.io
  annotations:
    # The API server demands this annotation of every group under k8s.io.
    api-approved.kubernetes.io: unapproved, an independent definition of the community's API
spec:
  group: topology.node.k8s.io
  scope: Cluster
  names:
    kind: NodeResourceTopology
    plural: noderesourcetopologies
    singular: noderesourcetopology
    shortNames: [node-res-topo]
  versions:
    - name: v1alpha2
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          description: How the resources of the node of the same name are divided among its NUMA zones.
          required: [zones]
          properties:
            attributes:
              description: Facts about the node, such as topologyManagerPolicy and topologyManagerScope.
              type: array
              items:
                type: object
                required: [name, value]
                properties: {name: {type: string}, value: {type: string}}
            topologyPolicies:
              description: The older way to state policy and scope. Attributes override it.
              type: array
              items: {type: string}
            zones:
              type: array
              items:
                type: object
                required: [name, type]
                properties:
                  name: {type: string, description: "For a NUMA zone, node-<id>."}
                  type: {type: string, description: "For a NUMA zone, Node."}
                  parent: {type: string, description: The zone that contains this one.}
                  attributes:
                    type: array
                    items:
                      type: object
                      required: [name, value]
                      properties: {name: {type: string}, value: {type: string}}
                  costs:
                    description: The distance to each zone, this one included.
                    type: array
                    items:
                      type: object
                      required: [name, value]
                      properties: {name: {type: string}, value: {type: integer, format: int64}}
                  resources:
                    type: array
                    items:
                      type: object
                      required: [name, capacity, allocatable, available]
                      properties:
                        name: {type: string}
                        capacity:
                          description: All that the zone has.
                          x-kubernetes-int-or-string: true
                          pattern: '^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$'
                        allocatable:
                          description: The part that pods may use.
                          x-kubernetes-int-or-string: true
                          pattern: '^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$'
                        available:
                          description: The part that no pod held exclusively when the exporter last looked.
                          x-kubernetes-int-or-string: true
                          pattern: '^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$'

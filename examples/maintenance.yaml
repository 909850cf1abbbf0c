# Rack a is repaired on that morning. Until then, only work that will end in time starts there.
apiVersion: kubeflux.io/v1alpha1
kind: NodeReservation
metadata:
  name: repairs
spec:
  start: "2030-01-05T08:00:00Z"
  end: "2030-01-05T14:00:00Z"
  nodeSelector:
    matchLabels: {example.com/rack: a}
  namespaces: []  # who may use the nodes meanwhile

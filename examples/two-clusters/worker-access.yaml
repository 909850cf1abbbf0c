# On each worker: the account whose kubeconfig `kubeflux dispatch --worker` is given.
apiVersion: v1
kind: ServiceAccount
metadata: {name: kubeflux-manager, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kubeflux-manager}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs, tfjobs, mpijobs], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [get, list, watch, create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kubeflux-manager}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubeflux-manager}
subjects: [{kind: ServiceAccount, name: kubeflux-manager, namespace: kube-system}]

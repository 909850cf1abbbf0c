# Research is guaranteed 24 GPUs, which its two teams divide; serving is guaranteed 8. Idle quota is lent.
apiVersion: kubeflux.io/v1alpha1
kind: Team
metadata:
  name: research
spec:
  quota: {nvidia.com/gpu: 24}
---
apiVersion: kubeflux.io/v1alpha1
kind: Team
metadata:
  name: vision
spec:
  parent: research
  namespaces: [vision, vision-dev]
  quota: {nvidia.com/gpu: 16}
  limit: {nvidia.com/gpu: 32}
  weight: 2  # twice speech's share of what the quotas leave
  minRuntime: 10m  # no reclaim takes a younger gang
---
apiVersion: kubeflux.io/v1alpha1
kind: Team
metadata:
  name: speech
spec:
  parent: research
  namespaces: [speech]
  quota: {nvidia.com/gpu: 8}
---
apiVersion: kubeflux.io/v1alpha1
kind: Team
metadata:
  name: serving
spec:
  namespaceSelector:
    matchLabels: {example.com/stage: production}
  quota: {nvidia.com/gpu: 8}

apiVersion: v2
name: kubeflux
description: A Kubernetes scheduler that places whole jobs, and says why and until when they wait
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"

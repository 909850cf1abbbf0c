# Name it in a ClusterQueue's admissionChecksStrategy. With MultiKueue, do that on the workers only.
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata: {name: kubeflux-fit}
spec: {controllerName: kubeflux.io/fit}

{{- define "kubeflux.selector" -}}
app.kubernetes.io/name: kubeflux
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "kubeflux.config" -}}
{{- $ours := dict "leaderElection" (dict "namespace" .Release.Namespace) "kueue" (dict "enabled" .Values.kueue.enabled) }}
{{- mergeOverwrite (deepCopy .Values.config) $ours | toYaml }}
{{- end }}

{{/* The start of a pod template. Takes the root context and a component's name. */}}
{{- define "kubeflux.pod" -}}
{{- $root := index . 0 }}{{ $component := index . 1 -}}
metadata:
  labels:
    {{- include "kubeflux.selector" $root | nindent 4 }}
    app.kubernetes.io/component: {{ $component }}
  annotations:
    checksum/config: {{ include "kubeflux.config" $root | sha256sum }}
spec:
  serviceAccountName: {{ $root.Release.Name }}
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
        matchLabels: {app.kubernetes.io/name: kubeflux, app.kubernetes.io/component: {{ $component }}}
  {{- $critical := ternary "system-cluster-critical" "" (eq $root.Release.Namespace "kube-system") }}
  {{- with $root.Values.priorityClassName | default $critical }}
  priorityClassName: {{ quote . }}
  {{- end }}
  {{- range $key := list "nodeSelector" "tolerations" "imagePullSecrets" }}
  {{- with index $root.Values $key }}
  {{ $key }}: {{ toJson . }}
  {{- end }}
  {{- end }}
{{- end }}

{{/* The start of a container. Takes the root context, its name, and the port of its status page. */}}
{{- define "kubeflux.container" -}}
{{- $root := index . 0 }}{{ $name := index . 1 }}{{ $port := index . 2 -}}
name: {{ $name }}
image: {{ $root.Values.image.repository }}:{{ $root.Values.image.tag | default $root.Chart.AppVersion }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources: {{ index $root.Values.resources $name | toJson }}
ports: [{name: {{ $name }}, containerPort: {{ $port }}}]
readinessProbe: {httpGet: {path: /readyz, port: {{ $port }}}, periodSeconds: 5, timeoutSeconds: 5}
livenessProbe: {httpGet: {path: /healthz, port: {{ $port }}}, periodSeconds: 20, timeoutSeconds: 10}
args:
  - {{ $name }}
  - --config=/etc/kubeflux/config.yaml
  - --http=:{{ $port }}
  - --insecure
{{- end }}

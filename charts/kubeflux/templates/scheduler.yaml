{{- $extender := .Values.extender }}
{{- if and $extender.enabled (gt (int .Values.replicas) 1) }}
{{- fail "extender.enabled needs replicas: 1, since kube-scheduler must reach the leader" }}
{{- end }}
{{- if and $extender.enabled (not (or $extender.tlsSecret $extender.insecure)) }}
{{- fail "extender.enabled needs extender.tlsSecret, or extender.insecure" }}
{{- end }}
{{- /* `helm upgrade --reuse-values` from a release without these values brings no defaults. */}}
{{- $topology := merge (dict) (.Values.topology | default dict) (dict "text" "" "configMap" "" "key" "topology") }}
{{- if and $topology.text $topology.configMap }}
{{- fail "set topology.text or topology.configMap, not both" }}
{{- end }}
{{- $topologyMap := ternary (printf "%s-topology" .Release.Name) $topology.configMap (not (empty $topology.text)) -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {kubeflux.io/config: "true"}
  {{- if $topologyMap }}
  annotations: {kubeflux.io/topology: {{ printf "%s/%s" $topologyMap $topology.key | quote }}}
  {{- end }}
data:
  config.yaml: |
    {{- include "kubeflux.config" . | nindent 4 }}
{{- if $topology.text }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $topologyMap }}
  namespace: {{ .Release.Namespace }}
data:
  {{ $topology.key | quote }}: {{ $topology.text | quote }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "kubeflux.selector" . | nindent 6 }}
      app.kubernetes.io/component: scheduler
  template:
    {{- include "kubeflux.pod" (list . "scheduler") | nindent 4 }}
      {{- if and $extender.enabled $extender.nodeName }}
      nodeName: {{ $extender.nodeName | quote }}
      {{- end }}
      containers:
        - {{ include "kubeflux.container" (list . "shim" 8080) | indent 10 | trim }}
            - --sidecar=127.0.0.1:4242
            - --leader-elect
            {{- if $extender.enabled }}
            - --extender=:4243
            {{- if $extender.tlsSecret }}
            - --tls-cert=/etc/kubeflux-tls/tls.crt
            - --tls-key=/etc/kubeflux-tls/tls.key
            - --tls-ca=/etc/kubeflux-tls/ca.crt
            - --plain-sidecar
            {{- end }}
            {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/kubeflux}
            {{- if $extender.tlsSecret }}
            - {name: tls, mountPath: /etc/kubeflux-tls}
            {{- end }}
        - {{ include "kubeflux.container" (list . "sidecar" 8081) | indent 10 | trim }}
            - --listen=127.0.0.1:4242
            {{- if $topologyMap }}
            - --topology=/etc/kubeflux-topology/{{ $topology.key }}
            {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/kubeflux}
            {{- if $topologyMap }}
            {{- /* No subPath: kubelet would never update the file. */}}
            - {name: topology, mountPath: /etc/kubeflux-topology}
            {{- end }}
      volumes:
        {{- if $topologyMap }}
        - {name: topology, configMap: {name: {{ $topologyMap | quote }}}}
        {{- end }}
        - {name: config, configMap: {name: {{ .Release.Name }}}}
        {{- if $extender.tlsSecret }}
        - {name: tls, secret: {secretName: {{ $extender.tlsSecret }}}}
        {{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
spec:
  minAvailable: 1
  selector:
    matchLabels:
      {{- include "kubeflux.selector" . | nindent 6 }}
      app.kubernetes.io/component: scheduler
{{- end }}
{{- if $extender.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-extender
  namespace: {{ .Release.Namespace }}
spec:
  ports: [{port: 4243}]
  selector:
    {{- include "kubeflux.selector" . | nindent 4 }}
    app.kubernetes.io/component: scheduler
{{- end }}

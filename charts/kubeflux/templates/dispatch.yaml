{{- with .Values.dispatch }}
{{- if .enabled -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $.Release.Name }}-dispatch
  namespace: {{ $.Release.Namespace }}
spec:
  selector:
    matchLabels:
      {{- include "kubeflux.selector" $ | nindent 6 }}
      app.kubernetes.io/component: dispatch
  template:
    {{- include "kubeflux.pod" (list $ "dispatch") | nindent 4 }}
      containers:
        - {{ include "kubeflux.container" (list $ "dispatch" 8080) | indent 10 | trim }}
            - --leader-elect
            - --worker-lost-timeout={{ .workerLostTimeout }}
            {{- range .workers }}
            - --worker={{ . }}=/etc/kubeflux-workers/{{ . }}
            {{- else }}
            {{- fail "dispatch.enabled needs dispatch.workers" }}
            {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/kubeflux}
            - {name: workers, mountPath: /etc/kubeflux-workers}
      volumes:
        - {name: config, configMap: {name: {{ $.Release.Name }}}}
        - name: workers
          secret: {secretName: {{ required "dispatch.enabled needs dispatch.kubeconfigSecret" .kubeconfigSecret }}}
{{- end }}
{{- end }}

{{- /* Templates, since Helm does not upgrade what is in crds/. `--reuse-values` brings no new default. */}}
{{- $wanted := dict "podgroups" .Values.crds.podGroup "noderesourcetopologies" .Values.crds.nodeResourceTopology }}
{{- range list "nodereservations" "teams" }}
{{- $_ := set $wanted . (dig "kubeflux" true $.Values.crds) }}
{{- end }}
{{- range $file, $isWanted := $wanted }}
{{- if $isWanted }}
{{- $crd := $.Files.Get (printf "files/%s.yaml" $file) | fromYaml }}
{{- /* Uninstalling would otherwise delete every object of the kind. */}}
{{- $kept := dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
---
{{ merge $crd $kept | toYaml }}
{{- end }}
{{- end }}

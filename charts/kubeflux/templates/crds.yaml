{{- range $value, $file := dict "podGroup" "podgroups" "nodeResourceTopology" "noderesourcetopologies" }}
{{- if index $.Values.crds $value }}
{{- $crd := $.Files.Get (printf "files/%s.yaml" $file) | fromYaml }}
{{- /* Uninstalling would otherwise delete every object of the kind. */}}
{{- $kept := dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
---
{{ merge $crd $kept | toYaml }}
{{- end }}
{{- end }}

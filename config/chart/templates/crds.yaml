{{- if .Values.crds.install }}
{{- range .Files.Get "files/crds.yaml" | splitList "---\n" | compact }}
---
{{- /* Deleting a CRD would delete every policy and ledger with it. */}}
{{ fromYaml . | merge (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) | toYaml }}
{{- end }}
{{- end }}

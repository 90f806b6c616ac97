{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- $metadata := include "servicelinks.metadata" . | fromYaml }}
  {{- mergeOverwrite $metadata (dict "labels" (.Values.serviceMonitor.labels | default dict)) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "servicelinks.selector" . | nindent 6 }}
  endpoints:
    # Without honorLabels, every series would get the operator's own namespace.
    - {port: metrics, honorLabels: true}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- $metadata := include "servicelinks.metadata" . | fromYaml }}
  {{- mergeOverwrite $metadata (dict "labels" (.Values.prometheusRule.labels | default dict)) | toYaml | nindent 2 }}
spec:
  {{- $runbooks := .Values.prometheusRule.runbookUrl }}
  {{- .Files.Get "files/alerts.yaml" | replace "runbook_url: docs/runbooks.md" (print "runbook_url: " $runbooks) | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $metadata := include "servicelinks.metadata" . | fromYaml }}
  {{- mergeOverwrite $metadata (dict "labels" (.Values.dashboard.labels | default dict)) | toYaml | nindent 2 }}
data:
  servicelinks.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}

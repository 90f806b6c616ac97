{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "servicelinks.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "servicelinks.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: metrics}]
      from: {{ toJson .Values.networkPolicy.metricsFrom }}
    {{- if include "servicelinks.webhook" . }}
    # No selector can name the API server.
    - ports: [{port: webhook}]
    {{- end }}
  egress:
    - ports:
        {{- range .Values.networkPolicy.apiServerPorts }}
        - port: {{ . }}
        {{- end }}
{{- end }}

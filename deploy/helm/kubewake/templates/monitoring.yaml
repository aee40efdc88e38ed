{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "kubewake.metadata" (dict "root" . "labels" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "kubewake.selector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      {{- with .Values.serviceMonitor.interval }}
      interval: {{ quote . }}
      {{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
{{- /* The operator names a job after its Service. */}}
{{- $own := printf "job=%q, namespace=%q" (include "kubewake.name" .) .Release.Namespace }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "kubewake.metadata" (dict "root" . "labels" .Values.prometheusRule.labels) | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | replace `job="kubewake"` $own | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.grafanaDashboard.enabled }}
{{- $given := .Values.grafanaDashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "kubewake.metadata" (dict "root" . "suffix" "-dashboard" "labels" $given.labels "annotations" $given.annotations) | nindent 2 }}
data: {{- dict "kubewake.json" (.Files.Get "files/dashboard.json") | toYaml | nindent 2 }}
{{- end }}

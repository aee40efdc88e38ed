{{- if and .Values.rules .Values.rulesConfigMap }}
{{- fail "give rules or rulesConfigMap, not both" }}
{{- end }}
{{- if .Values.rules }}
{{- $rules := .Values.rules }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "kubewake.metadata" (dict "root" .) | nindent 2 }}
data: {{- dict "rules.yaml" (kindIs "string" $rules | ternary $rules (toYaml $rules)) | toYaml | nindent 2 }}
{{- end }}

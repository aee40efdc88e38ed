{{- if and .Values.rules .Values.rulesConfigMap }}
{{- fail "give rules or rulesConfigMap, not both" }}
{{- end }}
{{- if not .Values.rulesConfigMap }}
{{- $rules := required "rules is required: give --set-file rules=FILE" .Values.rules }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "kubewake.metadata" (dict "root" .) | nindent 2 }}
data: {{- dict "rules.yaml" (kindIs "string" $rules | ternary $rules (toYaml $rules)) | toYaml | nindent 2 }}
{{- end }}

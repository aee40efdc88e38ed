apiVersion: v1
kind: ConfigMap
metadata: {{- include "kubewake.metadata" . | nindent 2 }}
data: {{- dict "rules.yaml" (required "rules is required: give --set-file rules=FILE" .Values.rules) | toYaml | nindent 2 }}

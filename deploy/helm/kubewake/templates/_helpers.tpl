{{- define "kubewake.name" -}}
{{ contains "kubewake" .Release.Name | ternary .Release.Name (print .Release.Name "-kubewake") }}
{{- end }}

{{- define "kubewake.serviceAccount" -}}
{{ .Values.serviceAccountName | default (include "kubewake.name" .) }}
{{- end }}

{{- define "kubewake.selector" -}}
app.kubernetes.io/name: kubewake
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "kubewake.labels" -}}
{{ include "kubewake.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "kubewake.metadata" -}}
name: {{ include "kubewake.name" . | quote }}
namespace: {{ quote .Release.Namespace }}
labels: {{- include "kubewake.labels" . | nindent 2 }}
{{- end }}

{{/* A role and its binding, from a dict of root, kind, name, namespace and rules. */}}
{{- define "kubewake.role" }}
{{- $metadata := dict "name" .name "labels" (include "kubewake.labels" .root | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ quote .name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "kubewake.serviceAccount" .root | quote }}
    namespace: {{ quote .root.Release.Namespace }}
{{- end }}

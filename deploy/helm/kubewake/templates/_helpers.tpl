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

{{/* From a dict of root and labels. Those come before the common labels, and the chart's own before both. */}}
{{- define "kubewake.labels" -}}
{{- $own := include "kubewake.selector" .root | fromYaml }}
{{- $_ := set $own "app.kubernetes.io/managed-by" .root.Release.Service }}
{{- merge $own (.labels | default dict) .root.Values.commonLabels | toYaml }}
{{- end }}

{{/* From a dict of root and, if there are any, a suffix for the name, labels and annotations. */}}
{{- define "kubewake.metadata" -}}
name: {{ print (include "kubewake.name" .root) (.suffix | default "") | quote }}
namespace: {{ quote .root.Release.Namespace }}
labels: {{- include "kubewake.labels" . | nindent 2 }}
{{- with .annotations }}
annotations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The packs to run, with spaces between them. */}}
{{- define "kubewake.packs" -}}
{{- if or .Values.packs .Values.rules .Values.rulesConfigMap }}
{{- join " " .Values.packs }}
{{- else if .Values.roles }}
{{- fail "rules is required beside roles: give --set-file rules=FILE, or neither of them to run the packs" }}
{{- else }}
{{- /* capi needs rights only on its own groups, and waits for them to be installed. flux reads every ConfigMap. */ -}}
capi
{{- $served := .Capabilities.APIVersions }}
{{- if or ($served.Has "kustomize.toolkit.fluxcd.io/v1") ($served.Has "helm.toolkit.fluxcd.io/v2") }} flux{{ end }}
{{- end }}
{{- end }}

{{/*
A list entry for a flag, from a list of root and `--name` or `--name=value`. There is none if extraArgs or extraEnv sets
it, since a flag cannot be given twice and would override its variable.
*/}}
{{- define "kubewake.defaultFlag" -}}
{{- $values := (first .).Values }}
{{- $name := splitList "=" (last .) | first }}
{{- $variable := trimPrefix "--" $name | upper | replace "-" "_" | print "KUBEWAKE_" }}
{{- $given := false }}
{{- range $values.extraArgs }}{{ if eq (splitList "=" . | first) $name }}{{ $given = true }}{{ end }}{{ end }}
{{- range $values.extraEnv }}{{ if eq .name $variable }}{{ $given = true }}{{ end }}{{ end }}
{{- if not $given }}- {{ last . }}{{ end }}
{{- end }}

{{/* A role and its binding, from a dict of root, kind, name, namespace and rules. */}}
{{- define "kubewake.role" }}
{{- $metadata := dict "name" .name "labels" (include "kubewake.labels" (dict "root" .root) | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
{{- /* The chart's admission policy names the service account, and needs no marker in the roles. */}}
{{- $rules := list }}
{{- range .rules }}{{ if not (has "obey" .verbs) }}{{ $rules = append $rules . }}{{ end }}{{ end }}
rules: {{- toYaml $rules | nindent 2 }}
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

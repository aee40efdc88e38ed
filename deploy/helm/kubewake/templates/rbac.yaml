{{- $name := include "kubewake.name" . }}
{{- if not .Values.serviceAccountName }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "kubewake.metadata" (dict "root" . "annotations" .Values.serviceAccountAnnotations) | nindent 2 }}
{{- else if .Values.serviceAccountAnnotations }}
{{- fail "serviceAccountAnnotations would do nothing beside serviceAccountName: annotate that account yourself" }}
{{- end }}
{{- if .Values.rbac.create }}
{{- $found := false }}
{{- range regexSplit "(?m)^---\\s*$" .Values.roles -1 }}
{{- $role := fromYaml . }}
{{- with $role.Error }}{{ fail (print "roles is not YAML: " .) }}{{ end }}
{{- if has $role.kind (list "Role" "ClusterRole") }}
{{- $found = true }}
{{- /* Releases of one name in two namespaces must not share a role. */}}
{{- $unique := print $.Release.Namespace ":" $name }}
{{- include "kubewake.role" (dict "root" $ "kind" $role.kind "name" $unique "namespace" $role.metadata.namespace "rules" $role.rules) }}
{{- end }}
{{- end }}
{{- if and (not $found) (or .Values.rules .Values.rulesConfigMap) }}
{{- fail "roles is required: write the output of `kubewake rbac RULES --sink ...` to a file, and give --set-file roles=FILE" }}
{{- end }}
{{- if and .Values.leaderElect (not .Values.reportOnly) }}
{{- $leases := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") }}
{{- $any := merge (dict "verbs" (list "create")) $leases }}
{{- $own := merge (dict "verbs" (list "get" "patch") "resourceNames" (list $name)) $leases }}
{{- include "kubewake.role" (dict "root" . "kind" "Role" "name" (print $name ":lease") "namespace" .Release.Namespace "rules" (list $any $own)) }}
{{- end }}
{{- end }}

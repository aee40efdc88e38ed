{{- /* files/roles has what `kubewake rbac` prints for each pack, with WATCHED in place of a namespace. */}}
{{- $roles := list }}
{{- range include "kubewake.packs" . | splitList " " | compact }}
{{- range splitList "\n---\n" ($.Files.Get (print "files/roles/" . ".yaml")) }}
{{- $roles = append $roles (fromYaml .) }}
{{- end }}
{{- end }}
{{- if and $roles .Values.packsReadSecrets }}
{{- $roles = append $roles (fromYaml `{metadata: {namespace: WATCHED}, rules: [{apiGroups: [""], resources: [secrets], verbs: [list, watch]}]}`) }}
{{- end }}
{{- $writes := and (has "annotate" .Values.sinks) (not .Values.reportOnly) }}
{{- /* The rules for each namespace. The empty name stands for the cluster. */}}
{{- $rules := dict }}
{{- range $role := $roles }}
{{- $namespace := $role.metadata.namespace | default "" }}
{{- range $place := eq $namespace "WATCHED" | ternary ($.Values.namespaces | default (list "")) (list $namespace) }}
{{- range $rule := $role.rules }}
{{- with $writes | ternary $rule.verbs (without $rule.verbs "create" "patch") }}
{{- $_ := set $rules $place (append (get $rules $place | default list) (set (deepCopy $rule) "verbs" .)) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- if .Values.rbac.create }}
{{- $name := print .Release.Namespace ":" (include "kubewake.name" .) ":packs" }}
{{- range $place, $granted := $rules }}
{{- include "kubewake.role" (dict "root" $ "kind" (empty $place | ternary "ClusterRole" "Role") "name" $name "namespace" $place "rules" (uniq $granted)) }}
{{- end }}
{{- end }}

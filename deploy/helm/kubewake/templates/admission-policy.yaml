{{- /* It limits the `patch` that the chart grants. `kubewake rbac` wrote the expressions, in files/roles. */}}
{{- if and .Values.rbac.create (ne (toString (.Values.admissionPolicy).enabled) "false") }}
{{- $texts := list .Values.roles }}
{{- if and (has "annotate" .Values.sinks) (not .Values.reportOnly) }}
{{- range include "kubewake.packs" . | splitList " " | compact }}
{{- $texts = append $texts ($.Files.Get (print "files/roles/" . ".yaml")) }}
{{- end }}
{{- end }}

{{- $keys := concat (list "kubewake/requested-at") ((.Values.admissionPolicy).annotations | default list) }}
{{- $previous := "" }}
{{- range .Values.extraArgs }}
{{- if eq $previous "--annotation" }}{{ $keys = append $keys . }}{{ end }}
{{- if hasPrefix "--annotation=" . }}{{ $keys = append $keys (trimPrefix "--annotation=" .) }}{{ end }}
{{- $previous = . }}
{{- end }}
{{- range .Values.extraEnv }}
{{- if and (eq .name "KUBEWAKE_ANNOTATION") .value }}{{ $keys = append $keys .value }}{{ end }}
{{- end }}
{{- with .Values.rules }}
{{- $file := . }}
{{- if kindIs "string" . }}{{ $file = fromYaml . }}{{ end }}
{{- with $file.annotation }}{{ $keys = append $keys . }}{{ end }}
{{- end }}

{{- $update := dict "apiVersions" (list "*") "operations" (list "UPDATE") }}
{{- $limited := list }}
{{- range regexSplit "(?m)^---\\s*$" (join "\n---\n" $texts) -1 }}
{{- $document := fromYaml . }}
{{- range ($document.spec).variables }}
{{- if eq .name "keys" }}{{ $keys = concat $keys (fromJsonArray .expression) }}{{ end }}
{{- end }}
{{- range $document.rules }}
{{- $isOwnLease := and .resourceNames (eq (toJson .resources) `["leases"]`) (has "get" .verbs) }}
{{- if and (has "patch" .verbs) (ne (toJson .resources) `["events"]`) (not $isOwnLease) }}
{{- /* In a role, `*` also grants the subresources. */}}
{{- $resources := has "*" .resources | ternary (list "*/*") .resources }}
{{- $limited = append $limited (merge (dict "apiGroups" .apiGroups "resources" $resources) $update) }}
{{- end }}
{{- end }}
{{- end }}

{{- if $limited }}
{{- $spec := dict }}
{{- range splitList "\n---\n" (.Files.Get "files/roles/capi.yaml") }}
{{- $document := fromYaml . }}
{{- if eq $document.kind "ValidatingAdmissionPolicy" }}{{ $spec = $document.spec }}{{ end }}
{{- end }}
{{- $lease := merge (dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "resourceNames" (list (include "kubewake.name" .))) $update }}
{{- $excluded := append $spec.matchConstraints.excludeResourceRules $lease }}
{{- $_ := set $spec "matchConstraints" (dict "resourceRules" (uniq $limited) "excludeResourceRules" $excluded) }}
{{- $user := print "system:serviceaccount:" .Release.Namespace ":" (include "kubewake.serviceAccount" .) }}
{{- $_ := set (first $spec.matchConditions) "expression" (print "request.userInfo.username == " (toJson $user)) }}
{{- $_ := set (first $spec.variables) "expression" (uniq $keys | toJson) }}
{{- $name := print (include "kubewake.name" .) "." .Release.Namespace }}
{{- $metadata := dict "name" $name "labels" (include "kubewake.labels" (dict "root" .) | fromYaml) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- toYaml $metadata | nindent 2 }}
spec: {{- toYaml $spec | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  policyName: {{ quote $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}

{{- $streams := has "stream" .Values.sinks }}
{{- /* Each entry is a flag that names a file, and the Secret and key that the file comes from. */}}
{{- $files := dict }}
{{- if $streams }}
{{- $secret := required "stream.tokenSecret is required, since the stream is open to the cluster's network" .Values.stream.tokenSecret }}
{{- $_ := set $files "stream-token-file" (dict "secret" $secret "key" "token") }}
{{- end }}
{{- if has "webhook" .Values.sinks }}
{{- with .Values.webhook.tokenSecret }}{{ $_ := set $files "webhook-token-file" (dict "secret" . "key" "token") }}{{ end }}
{{- with .Values.webhook.caSecret }}{{ $_ := set $files "webhook-ca" (dict "secret" . "key" "ca.crt") }}{{ end }}
{{- end }}
{{- $hasRules := or .Values.rules .Values.rulesConfigMap }}
{{- $packs := include "kubewake.packs" . | splitList " " | compact }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "kubewake.metadata" (dict "root" .) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "kubewake.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "kubewake.labels" (dict "root" . "labels" .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "kubewake.serviceAccount" . | quote }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: kubewake
          image: {{ required "image is required: build one with scripts/release, push it, and give --set image=NAME:TAG" .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args:
            - run
            {{- if $hasRules }}
            - /etc/kubewake/rules
            {{- end }}
            {{- range $packs }}
            - --pack={{ . }}
            {{- end }}
            - {{ print "--http-listen=" .Values.listenAddress ":" .Values.httpPort | quote }}
            - --log-format={{ .Values.logFormat }}
            {{- /* One rule that cannot run must not stop the others. */}}
            {{ include "kubewake.defaultFlag" (list . "--keep-trying") }}
            {{- if .Values.readyWhenGuarding }}
            {{ include "kubewake.defaultFlag" (list . "--ready-when-guarding") }}
            {{- end }}
            {{- if .Values.reportOnly }}
            - --report-only
            {{- else if $packs }}
            {{ include "kubewake.defaultFlag" (list . "--only-missed") }}
            {{- end }}
            {{- range .Values.sinks }}
            - --sink={{ . }}
            {{- end }}
            {{- range .Values.namespaces }}
            - {{ print "--namespace=" . | quote }}
            {{- end }}
            {{- with .Values.selector }}
            - {{ print "--selector=" . | quote }}
            {{- end }}
            {{- if and .Values.leaderElect (not .Values.reportOnly) }}
            - --leader-elect
            - --lease-name={{ include "kubewake.name" . }}
            - --lease-namespace={{ .Release.Namespace }}
            {{- end }}
            {{- if has "webhook" .Values.sinks }}
            - {{ print "--webhook-url=" (required "webhook.url is required for the webhook sink" .Values.webhook.url) | quote }}
            {{- end }}
            {{- if $streams }}
            - {{ print "--stream-listen=" .Values.listenAddress ":" .Values.stream.port | quote }}
            {{- end }}
            {{- range $flag, $from := $files }}
            - --{{ $flag }}=/etc/kubewake/{{ $flag }}/{{ $from.key }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: http, containerPort: {{ .Values.httpPort }}}
            {{- if $streams }}
            - {name: stream, containerPort: {{ .Values.stream.port }}}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            {{- if $hasRules }}
            - {name: rules, mountPath: /etc/kubewake/rules, readOnly: true}
            {{- end }}
            {{- range $flag, $_ := $files }}
            - {name: {{ $flag }}, mountPath: /etc/kubewake/{{ $flag }}, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- if $hasRules }}
        - name: rules
          configMap: {name: {{ .Values.rulesConfigMap | default (include "kubewake.name" .) | quote }}}
        {{- end }}
        {{- range $flag, $from := $files }}
        - name: {{ $flag }}
          secret:
            secretName: {{ quote $from.secret }}
            items: [{key: {{ $from.key }}, path: {{ $from.key }}}]
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- $own := dict "matchLabels" (include "kubewake.selector" $ | fromYaml) }}
        {{- range . }}
        - {{ set (deepCopy .) "labelSelector" (ternary .labelSelector $own (hasKey . "labelSelector")) | toJson }}
        {{- end }}
      {{- end }}
      {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}

apiVersion: v1
kind: Service
metadata: {{- include "kubewake.metadata" (dict "root" .) | nindent 2 }}
spec:
  selector: {{- include "kubewake.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.httpPort }}, targetPort: http}
    {{- if has "stream" .Values.sinks }}
    - {name: stream, port: {{ .Values.stream.port }}, targetPort: stream}
    {{- end }}

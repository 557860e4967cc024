{{- if (.Values.podMonitors).enabled }}
{{- $ports := dict "worker" "http" }}
{{- if and .Values.trainer.enabled .Values.trainer.metrics }}
{{- $_ := set $ports "trainer" "metrics" }}
{{- end }}
{{- range $role, $port := $ports }}
{{- $part := dict "root" $ "role" $role }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "erelong.metadata" $part | nindent 2 }}
    {{- with $.Values.podMonitors.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "erelong.selector" $part | nindent 6 }}
  podMetricsEndpoints:
    - port: {{ $port }}
      authorization:
        credentials: {name: {{ quote $.Values.worker.secret }}, key: read-token}
      relabelings:
        # ErelongDown looks for a job whose name starts with erelong.
        - { action: replace, targetLabel: job, replacement: {{ ternary "erelong" "erelong-trainer" (eq $role "worker") }} }
{{- end }}
{{- end }}

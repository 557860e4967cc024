{{- if .Values.trainer.enabled }}
{{- $part := dict "root" . "role" "trainer" }}
{{- $resources := deepCopy (.Values.trainer.resources | default dict) }}
{{- if .Values.trainer.gpu }}
{{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" 1)) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "erelong.metadata" $part | nindent 2 }}
spec:
  replicas: 1 # a second would do the same work again
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "erelong.selector" $part | nindent 6 }}
  template:
    metadata:
      {{- include "erelong.podMetadata" $part | nindent 6 }}
    spec:
      {{- include "erelong.pod" $part | nindent 6 }}
      containers:
        - {{ include "erelong.container" $part | nindent 10 | trim }}
          args:
            - trainer
            - --config=/etc/erelong/settings/erelong.toml
            - --device={{ ternary "cuda" "cpu" (eq .Values.trainer.gpu true) }}
            {{- if .Values.trainer.metrics }}
            - --metrics-listen={{ ternary "[::]" "0.0.0.0" (eq .Values.worker.ipv6 true) }}:8644
          env:
            # Only this key of the workers' Secret, so that one token opens all metrics.
            - name: ERELONG_READ_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.worker.secret }}, key: read-token}
          ports:
            - {name: metrics, containerPort: 8644}
            {{- end }}
          resources: {{ toJson $resources }}
{{- end }}

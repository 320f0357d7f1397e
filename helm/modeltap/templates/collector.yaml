{{- with .Values.collector }}
{{- if .namespace }}
{{- $name := include "modeltap.name" $ }}
{{- $config := $.Files.Get "files/spans.yaml" | fromYaml }}
{{- $hubs := .hubs | default (list (printf "%s-hub.%s.svc:4317" $name $.Release.Namespace)) }}
{{- $_ := set (index $config.exporters "load_balancing/modeltap_spans").resolver.static "hostnames" $hubs }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-collector
  namespace: {{ quote .namespace }}
  labels: {{- include "modeltap.labels" (list $ "collector") | nindent 4 }}
data:
  spans.yaml: | {{- toYaml $config | nindent 4 }}
{{- end }}
{{- end }}

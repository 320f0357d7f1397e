{{- define "modeltap.monitoring" -}}
name: {{ include "modeltap.name" (first .) }}-{{ last . }}
namespace: {{ quote (first .).Release.Namespace }}
labels: {{- merge (include "modeltap.labels" . | fromYaml) (first .).Values.monitoring.labels | toYaml | nindent 2 }}
{{- end }}

{{- /* Takes the values and an alert rule. An incident's ID is not a label, so Prometheus queries it. */}}
{{- define "modeltap.alertLinks" -}}
{{- $values := first . }}
{{- $rule := last . }}
{{- with $values.monitoring.runbookUrl }}
runbook_url: {{ printf "%s#%s" . (lower $rule.alert) | quote }}
{{- end }}
{{- if and $values.externalUrl (contains "modeltap_incident_open:exposed" $rule.expr) }}
incident_url: >-
  {{ trimSuffix "/" $values.externalUrl }}/
  {{- `{{ with printf "incident:modeltap_incident_open:held{upstream=%q, request_model=%q}" $labels.upstream $labels.request_model | query }}?incident={{ . | sortByLabel "incident" | first | label "incident" }}{{ end }}` }}
{{- end }}
{{- end }}

{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "modeltap.monitoring" (list . "hub") | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "modeltap.selector" (list . "hub") | nindent 6 }}
  endpoints:
    - port: admin
      interval: {{ .Values.monitoring.interval }}
      {{- with .Values.readTokenSecret }}
      authorization:
        credentials: {name: {{ quote . }}, key: read-token}
      {{- end }}
      honorLabels: true # or the Service's name would replace each stream's `service`
      relabelings:
        - {action: replace, targetLabel: job, replacement: modeltap-hub}
        {{- /* Honouring is not enough: a stream that has no service would be given this one. */}}
        - {action: labeldrop, regex: service}
{{- end }}

{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "modeltap.monitoring" (list . "sidecar") | nindent 2 }}
spec:
  namespaceSelector:
    matchNames: {{ prepend .Values.namespaces .Release.Namespace | toJson }}
  selector: {} # the port's name marks a sidecar, so pods need no label
  podMetricsEndpoints:
    - port: modeltap-admin
      interval: {{ .Values.monitoring.interval }}
      honorLabels: true
      relabelings:
        - {action: replace, targetLabel: job, replacement: modeltap-sidecar}
{{- end }}

{{- if .Values.monitoring.prometheusRule }}
{{- $groups := list }}
{{- range list "recording" "alerts" }}
{{- $groups = concat $groups ($.Files.Get (printf "files/rules/%s.yaml" .) | fromYaml).groups }}
{{- end }}
{{- range $groups }}
{{- range .rules }}
{{- if .alert }}{{ $_ := merge .annotations (include "modeltap.alertLinks" (list $.Values .) | fromYaml) }}{{ end }}
{{- end }}
{{- end }}
{{- if not .Values.analysis }}{{/* then it is on purpose that nothing is watched */}}
{{- range $group := $groups }}
{{- $kept := list }}
{{- range $group.rules }}{{ if ne (get . "alert") "ModeltapNotWatching" }}{{ $kept = append $kept . }}{{ end }}{{ end }}
{{- $_ := set $group "rules" $kept }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "modeltap.monitoring" (list . "rules") | nindent 2 }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}

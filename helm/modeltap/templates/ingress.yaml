{{- if (.Values.ingress).enabled }}
{{- $ingress := .Values.ingress }}
{{- $name := printf "%s-hub" (include "modeltap.name" .) }}
{{- $url := urlParse (required "externalUrl is required with ingress.enabled: it gives the host" .Values.externalUrl) }}
{{- if trimAll "/" $url.path }}{{ fail "with ingress.enabled, externalUrl cannot have a path" }}{{ end }}
{{- if not .Values.readTokenSecret }}
{{- fail "readTokenSecret is required with ingress.enabled, or anyone could read the findings" }}
{{- end }}
{{- if and .Values.networkPolicy.enabled (not .Values.networkPolicy.scrapers) }}
{{- fail "networkPolicy.scrapers is empty, so the ingress controller could not reach the hub: list its namespace" }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "modeltap.labels" (list . "hub") | nindent 4 }}
  {{- with $ingress.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if eq $url.scheme "https" }}
  tls:
    - hosts: [{{ quote $url.hostname }}]
      {{- with $ingress.tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  {{- end }}
  rules:
    - host: {{ quote $url.hostname }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ $name }}, port: {name: admin}}
{{- end }}

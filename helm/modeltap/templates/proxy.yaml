{{- if .Values.proxy.enabled }}
{{- $name := printf "%s-proxy" (include "modeltap.name" .) }}
{{- $proxy := .Values.proxy }}
{{- $files := include "modeltap.sidecarFiles" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "modeltap.labels" (list . "proxy") | nindent 4 }}
data: {{- $files | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "modeltap.labels" (list . "proxy") | nindent 4 }}
spec:
  selector: {{- include "modeltap.selector" (list . "proxy") | nindent 4 }}
  ports:
    - {name: relay, port: 8787, appProtocol: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "modeltap.labels" (list . "proxy") | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "modeltap.selector" (list . "proxy") | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "modeltap.labels" (list . "proxy") | nindent 4 }}
spec:
  replicas: {{ $proxy.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {{- include "modeltap.selector" (list . "proxy") | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "modeltap.labels" (list . "proxy") | fromYaml) $proxy.podLabels | toYaml | nindent 8 }}
      annotations: {{- merge (dict "checksum/settings" (omit (fromYaml $files) "pins.yaml" | toYaml | sha256sum)) $proxy.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "modeltap.pod" . | nindent 6 }}
      {{- include "modeltap.server" $proxy | nindent 6 }}
      terminationGracePeriodSeconds: {{ $proxy.gracePeriodSeconds }}
      containers:
        - name: proxy
          {{- include "modeltap.container" . | nindent 10 }}
          args:
            - serve
            - --config=/etc/modeltap/config.yaml
            - "--host={{ .Values.listenAddress }}"
            - --port=8787
            - "--admin-host={{ .Values.listenAddress }}"
            - --admin-port=9464
            {{- range $upstream, $url := $proxy.upstreams }}
            - {{ printf "--upstream=%s=%s" $upstream $url | quote }}
            {{- end }}
          env:
            {{- include "modeltap.secret" (list . "MODELTAP_KEY" "key") | nindent 12 }}
            {{- include "modeltap.secret" (list . "MODELTAP_HUB_TOKEN" "hub-token") | nindent 12 }}
            - name: MODELTAP_PINS_URL
              valueFrom:
                configMapKeyRef: {name: {{ $name }}, key: pins-url}
            {{- with .Values.guard.secret }}
            - name: JUDGE_API_KEY
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: judge-key}
            {{- end }}
            {{- /* Of the grace period, five seconds go to preStop and five to the last observations. */}}
            {{- $own := dict
              "MODELTAP_DRAIN_SECONDS" (sub $proxy.gracePeriodSeconds 10)
              "OTEL_SERVICE_NAME" $proxy.service
              "OTEL_RESOURCE_ATTRIBUTES" (printf "deployment.environment.name=%s" ($proxy.environment | default .Release.Namespace)) }}
            {{- range $variable, $value := merge $own .Values.sidecar.env }}
            - {name: {{ quote $variable }}, value: {{ quote $value }}}
            {{- end }}
            {{- with $proxy.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: relay, containerPort: 8787}
            - {name: modeltap-admin, containerPort: 9464}
          {{- include "modeltap.probes" . | nindent 10 }}
          lifecycle:
            preStop: # new calls keep coming until every node has dropped this pod from the Service
              exec: {command: [sleep, "5"]}
          resources: {{- toYaml $proxy.resources | nindent 12 }}
          volumeMounts:
            - {name: settings, mountPath: /etc/modeltap, readOnly: true}
            {{- with $proxy.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: settings, configMap: {name: {{ $name }}}}
        {{- with $proxy.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}

{{- $name := printf "%s-hub" (include "modeltap.name" .) }}
{{- $hub := .Values.hub }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "modeltap.labels" (list . "hub") | nindent 4 }}
data:
  config.yaml: | {{- toYaml $hub.settings | nindent 4 }}
{{- with .Values.canaries.suites }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-canaries
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "modeltap.labels" (list $ "hub") | nindent 4 }}
data:
  {{- range $suite, $text := . }}
  {{ $suite }}.yaml: {{ toJson $text }}
  {{- end }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "modeltap.labels" (list . "hub") | nindent 4 }}
spec:
  selector: {{- include "modeltap.selector" (list . "hub") | nindent 4 }}
  ports:
    - {name: otlp-http, port: 4318, appProtocol: http}
    - {name: otlp-grpc, port: 4317, appProtocol: grpc}
    - {name: admin, port: 9464, appProtocol: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "modeltap.labels" (list . "hub") | nindent 4 }}
spec:
  replicas: 1 # a second would see half of each stream
  serviceName: {{ $name }}
  podManagementPolicy: Parallel # or a pod that cannot start would block the upgrade that mends it
  selector:
    matchLabels: {{- include "modeltap.selector" (list . "hub") | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "modeltap.labels" (list . "hub") | fromYaml) $hub.podLabels | toYaml | nindent 8 }}
      annotations: {{- merge (dict "checksum/settings" (toYaml $hub.settings | sha256sum)) $hub.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "modeltap.pod" . | nindent 6 }}
      {{- include "modeltap.server" $hub | nindent 6 }}
      terminationGracePeriodSeconds: 120 # it saves every stream as it stops
      containers:
        - name: hub
          {{- include "modeltap.container" . | nindent 10 }}
          args:
            - hub
            - --config=/etc/modeltap/config.yaml
            - --state-dir=/var/lib/modeltap/state
            - "--host={{ .Values.listenAddress }}"
            - --port=4318
            - --grpc-port=4317
            - "--admin-host={{ .Values.listenAddress }}"
            - --admin-port=9464
            {{- range $suite, $_ := .Values.canaries.suites }}
            - --canary=/etc/canaries/{{ $suite }}.yaml
            {{- end }}
          {{- with .Values.canaries.secret }}
          envFrom:
            - secretRef: {name: {{ quote . }}, optional: true} # without it, only canaries fail
          {{- end }}
          env:
            {{- include "modeltap.secret" (list . "MODELTAP_HUB_TOKEN" "hub-token") | nindent 12 }}
            {{- include "modeltap.secret" (list . "MODELTAP_ADMIN_TOKEN" "admin-token") | nindent 12 }}
            {{- with .Values.externalUrl }}
            - {name: MODELTAP_EXTERNAL_URL, value: {{ quote . }}}
            {{- end }}
            {{- with .Values.readTokenSecret }}
            - name: MODELTAP_READ_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: read-token}
            {{- end }}
            {{- with (.Values.notify).secret }}
            - name: MODELTAP_NOTIFY
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: urls}
            - name: MODELTAP_NOTIFY_SECRET
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: signing-secret, optional: true}
            {{- end }}
            {{- with .Values.subscription }}
            {{- if .url }}
            - {name: MODELTAP_BOARD, value: {{ quote .url }}}
            - {name: MODELTAP_BOARD_PSEUDONYMS, value: {{ join "," .pseudonyms | quote }}}
            {{- end }}
            {{- end }}
            {{- with $hub.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: otlp-http, containerPort: 4318}
            - {name: otlp-grpc, containerPort: 4317}
            - {name: admin, containerPort: 9464}
          {{- include "modeltap.probes" . | nindent 10 }}
          resources: {{- toYaml $hub.resources | nindent 12 }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/modeltap}
            - {name: settings, mountPath: /etc/modeltap, readOnly: true}
            - {name: tmp, mountPath: /tmp} # for SQLite
            {{- if .Values.canaries.suites }}
            - {name: canaries, mountPath: /etc/canaries, readOnly: true}
            {{- end }}
            {{- with $hub.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: settings, configMap: {name: {{ $name }}}}
        - {name: tmp, emptyDir: {}}
        {{- if .Values.canaries.suites }}
        - {name: canaries, configMap: {name: {{ $name }}-canaries}}
        {{- end }}
        {{- with $hub.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
  volumeClaimTemplates: {{- include "modeltap.state" $hub.storage | nindent 4 }}

{{- /* Short enough for a suffix, and for the hash that a StatefulSet adds to a label. */ -}}
{{- define "modeltap.name" -}}
{{- ternary .Release.Name (printf "%s-modeltap" .Release.Name) (contains "modeltap" .Release.Name) | trunc 45 | trimSuffix "-" -}}
{{- end -}}

{{- define "modeltap.keys" -}}
{{- .Values.keys.existingSecret | default (printf "%s-keys" (include "modeltap.name" .)) -}}
{{- end -}}

{{- /* These two take the root and a component's name. */ -}}
{{- define "modeltap.selector" -}}
app.kubernetes.io/name: modeltap
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "modeltap.labels" -}}
{{ include "modeltap.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{- define "modeltap.pod" -}}
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $name := list "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- with get $.Values $name }}
{{ $name }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end -}}

{{- /* Takes the values of the hub, the proxy or the board. */ -}}
{{- define "modeltap.server" -}}
automountServiceAccountToken: false
{{- with .affinity }}
affinity: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end -}}

{{- /* Takes the `storage` of the hub or the board. */ -}}
{{- define "modeltap.state" -}}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata:
    name: state
  spec:
    accessModes: [ReadWriteOnce]
    {{- if kindIs "string" .className }}
    storageClassName: {{ quote .className }}
    {{- end }}
    resources:
      requests:
        storage: {{ .size }}
{{- end -}}

{{- define "modeltap.container" -}}
image: {{ required "image is required: build the Dockerfile, push it, and --set image=NAME:TAG" .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{- define "modeltap.probes" -}}
startupProbe:
  httpGet: {path: /readyz, port: 9464}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 150
readinessProbe:
  httpGet: {path: /readyz, port: 9464}
  timeoutSeconds: 5
livenessProbe:
  httpGet: {path: /healthz, port: 9464}
  timeoutSeconds: 5
  failureThreshold: 6
{{- end -}}

{{- /* Takes the root, a variable's name and a field of the Secret. */ -}}
{{- define "modeltap.secret" -}}
- name: {{ index . 1 }}
  valueFrom:
    secretKeyRef: {name: {{ include "modeltap.keys" (first .) | quote }}, key: {{ last . }}}
{{- end -}}

{{- define "modeltap.sidecarFiles" -}}
{{- $hub := printf "http://%s-hub.%s.svc:4318" (include "modeltap.name" .) .Release.Namespace -}}
{{- $settings := mergeOverwrite (dict "hub" $hub "pins_file" "/etc/modeltap/pins.yaml") (deepCopy .Values.sidecar.settings) -}}
{{- if not .Values.analysis }}{{ $_ := set $settings "analysis" false }}{{ end -}}
{{- /* With no key for its judge, a sidecar would not start, and nor would its pod. */ -}}
{{- with dig "guard" "judge" (dict) $settings -}}
{{- if $.Values.guard.secret }}{{ $_ := set . "key_env" "JUDGE_API_KEY" }}
{{- else if not .endpoint }}{{ fail "the guard's judge needs a key: name its Secret in guard.secret" }}{{ end -}}
{{- end -}}
{{- /* A pin that an upgrade sets to null is lifted. */ -}}
{{- $pins := dict -}}
{{- range $alias, $pin := .Values.pins }}{{ if $pin }}{{ $_ := set $pins $alias $pin }}{{ end }}{{ end -}}
{{- $own := dict "config.yaml" (printf "%s\n" (toYaml $settings)) "pins.yaml" (printf "%s\n" (toYaml $pins)) -}}
{{- /* Not in config.yaml: a running 0.1 sidecar would reject the setting at its next restart. */ -}}
{{- $_ := set $own "pins-url" (get $settings "pins_url" | default (printf "%s/v1/pins" $hub)) -}}
{{- merge $own .Values.sidecar.files | toYaml -}}
{{- end -}}

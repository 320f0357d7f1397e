{{- define "modeltap.hook" -}}
name: {{ include "modeltap.name" .root }}-keys
namespace: {{ quote .namespace }}
labels: {{- include "modeltap.labels" (list .root "keys") | nindent 2 }}
annotations:
  helm.sh/hook: pre-install,pre-upgrade
  helm.sh/hook-weight: {{ quote .weight }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- if .Values.keys.job }}
{{- $name := printf "%s-keys" (include "modeltap.name" .) }}
{{- $home := .Release.Namespace }}
{{- $source := include "modeltap.keys" . }}
{{- $mayMake := not .Values.keys.existingSecret }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "modeltap.hook" (dict "root" . "namespace" $home "weight" -3) | nindent 2 }}
{{- range $namespace := prepend .Values.namespaces $home }}
{{- $isHome := eq $namespace $home }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "modeltap.hook" (dict "root" $ "namespace" $namespace "weight" -2) | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ ternary $source "modeltap-sidecar" $isHome | quote }}{{ if and $isHome $.Values.guard.secret }}, {{ quote $.Values.guard.secret }}{{ end }}]
    verbs: {{ ternary "[get]" "[get, patch]" $isHome }}
  {{- if or $mayMake (not $isHome) }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create] # which Kubernetes cannot limit by name
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "modeltap.hook" (dict "root" $ "namespace" $namespace "weight" -1) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $home }}}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "modeltap.hook" (dict "root" . "namespace" $home "weight" 0) | nindent 2 }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels:
        {{- include "modeltap.labels" (list . "keys") | nindent 8 }}
        sidecar.istio.io/inject: "false" # a mesh's proxy could keep the Job from ending
      annotations:
        linkerd.io/inject: disabled
    spec:
      {{- include "modeltap.pod" . | nindent 6 }}
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      containers:
        - name: keys
          {{- include "modeltap.container" . | nindent 10 }}
          command:
            - python
            - -c
            - | {{- .Files.Get "files/keys.py" | trim | nindent 14 }}
          env:
            - name: SERVICE_ACCOUNT
              value: /var/run/secrets/kubernetes.io/serviceaccount
            - name: PLAN
              value: {{ dict "release_namespace" $home "name" $source "generate_keys" $mayMake "namespaces" .Values.namespaces "judge" .Values.guard.secret | toJson | quote }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 64Mi}
{{- else if not .Values.keys.existingSecret }}
{{- fail "keys.job is false, so keys.existingSecret is required" }}
{{- end }}

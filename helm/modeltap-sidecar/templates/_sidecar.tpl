{{- /*
The same sidecar that `modeltap inject` adds. The first four templates give list items: for
initContainers, for the application's env and volumeMounts, and for volumes.
docs/how-to/kubernetes.md lists the options.
*/ -}}

{{- define "modeltap.sidecar" -}}
{{- $known := list "image" "service" "environment" "baseUrls" "intercept" "interceptHosts" "port" "adminPort" "gracePeriodSeconds" "overrides" -}}
{{- range $option, $_ := . -}}
{{- if not (has $option $known) }}{{ fail (printf "modeltap.sidecar has no option %s" $option) }}{{ end -}}
{{- end -}}
{{- if not (kindIs "bool" (.intercept | default false)) }}{{ fail "modeltap: intercept must be true or false" }}{{ end -}}
{{- if and .interceptHosts (not .intercept) }}{{ fail "modeltap: interceptHosts needs intercept" }}{{ end -}}
{{- $container := include "modeltap.sidecar.container" . | fromYaml -}}
{{- mergeOverwrite $container (.overrides | default dict) | list | toYaml -}}
{{- end -}}

{{- define "modeltap.env" -}}
{{- $env := list -}}
{{- if .intercept -}}
{{- range list "HTTPS_PROXY" "https_proxy" -}}
{{- $env = append $env (dict "name" . "value" (printf "http://127.0.0.1:%d" ($.port | default 8787 | int))) -}}
{{- end -}}
{{- $env = append $env (dict "name" "NODE_USE_ENV_PROXY" "value" "1") -}}
{{- range list "SSL_CERT_FILE" "REQUESTS_CA_BUNDLE" "CURL_CA_BUNDLE" "AWS_CA_BUNDLE" "NODE_EXTRA_CA_CERTS" -}}
{{- $env = append $env (dict "name" . "value" "/var/run/modeltap/bundle.pem") -}}
{{- end -}}
{{- range $variable, $url := .baseUrls }}{{ $env = append $env (dict "name" $variable "value" $url) }}{{ end -}}
{{- else -}}
{{- range $variable, $route := include "modeltap.sidecar.routes" . | fromYaml -}}
{{- $url := printf "http://127.0.0.1:%d/%s%s" ($.port | default 8787 | int) $route.name ($route.suffix | default "") -}}
{{- $env = append $env (dict "name" $variable "value" $url) -}}
{{- end -}}
{{- end -}}
{{- toYaml $env -}}
{{- end -}}

{{- define "modeltap.mount" -}}
{{- if .intercept -}}
- {name: modeltap-trust, mountPath: /var/run/modeltap, readOnly: true}
{{- end -}}
{{- end -}}

{{- define "modeltap.volume" -}}
- {name: modeltap, configMap: {name: modeltap-sidecar-files}}
{{- if .intercept }}
- {name: modeltap-key, emptyDir: {medium: Memory}}
- {name: modeltap-trust, emptyDir: {medium: Memory}}
{{- end }}
{{- end -}}

{{- /* By variable, the name and URL of its upstream. */ -}}
{{- define "modeltap.sidecar.routes" -}}
{{- $names := dict
  "ANTHROPIC_BASE_URL" "anthropic"
  "OPENAI_BASE_URL" "openai"
  "GOOGLE_GEMINI_BASE_URL" "gemini"
  "OPENAI_API_BASE" "openai-legacy"
  "AZURE_OPENAI_ENDPOINT" "azure"
  "ANTHROPIC_VERTEX_BASE_URL" "anthropic-vertex"
  "ANTHROPIC_FOUNDRY_BASE_URL" "anthropic-foundry"
  "CO_API_URL" "cohere" -}}
{{- $given := .baseUrls | default dict -}}
{{- $routes := dict
  "ANTHROPIC_BASE_URL" (dict "name" "anthropic" "url" "https://api.anthropic.com")
  "GOOGLE_GEMINI_BASE_URL" (dict "name" "gemini" "url" "https://generativelanguage.googleapis.com") -}}
{{- /* Some libraries prefer the newer variable, which would lead them away from the older one's URL. */ -}}
{{- if not (hasKey $given "OPENAI_API_BASE") -}}
{{- $_ := set $routes "OPENAI_BASE_URL" (dict "name" "openai" "url" "https://api.openai.com" "suffix" "/v1") -}}
{{- end -}}
{{- range $variable, $url := $given -}}
{{- $name := get $names $variable | required (printf "modeltap: baseUrls has %s, which is none of %s" $variable (keys $names | sortAlpha | join ", ")) -}}
{{- if not (regexMatch "^https?://[^\\s?#@]+$" (toString $url)) -}}
{{- fail (printf "modeltap: baseUrls.%s must be a URL like https://api.example.com" $variable) -}}
{{- end -}}
{{- $_ := set $routes $variable (dict "name" $name "url" $url) -}}
{{- end -}}
{{- toYaml $routes -}}
{{- end -}}

{{- define "modeltap.sidecar.container" -}}
{{- $adminPort := .adminPort | default 9464 | int -}}
{{- $upstreams := dict -}}
{{- range include "modeltap.sidecar.routes" . | fromYaml }}{{ $_ := set $upstreams .name .url }}{{ end -}}
name: modeltap
image: {{ required "modeltap.sidecar needs image" .image | quote }}
restartPolicy: Always
args:
  - serve
  - --config=/etc/modeltap/config.yaml
  - --host=127.0.0.1
  - --port={{ .port | default 8787 | int }}
  - --admin-host=$(POD_IP)
  - --admin-port={{ $adminPort }}
  {{- range $name, $url := $upstreams }}
  - {{ printf "--upstream=%s=%s" $name $url | quote }}
  {{- end }}
  {{- if .intercept }}
  - --intercept
  - --state-dir=/var/lib/modeltap
  - --trust-dir=/var/run/modeltap
  {{- range .interceptHosts }}
  - {{ printf "--intercept-host=%s" . | quote }}
  {{- end }}
  {{- end }}
envFrom:
  - configMapRef: {name: modeltap-sidecar}
env:
  - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
  - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
  - {name: MODELTAP_KEY, valueFrom: {secretKeyRef: {name: modeltap-sidecar, key: key}}}
  - {name: MODELTAP_HUB_TOKEN, valueFrom: {secretKeyRef: {name: modeltap-sidecar, key: hub-token}}}
  - {name: JUDGE_API_KEY, valueFrom: {secretKeyRef: {name: modeltap-sidecar, key: judge-key, optional: true}}}
  - {name: MODELTAP_PINS_URL, valueFrom: {configMapKeyRef: {name: modeltap-sidecar-files, key: pins-url, optional: true}}}
  - name: MODELTAP_DRAIN_SECONDS
    value: {{ sub (.gracePeriodSeconds | default 30) 5 | max 0 | quote }}
  - name: OTEL_SERVICE_NAME
    value: {{ required "modeltap.sidecar needs service" .service | quote }}
  - name: OTEL_RESOURCE_ATTRIBUTES
    value: deployment.environment.name={{ .environment | default "" | urlquery | replace "+" "%20" | default "$(POD_NAMESPACE)" }}
ports:
  - {name: modeltap-admin, containerPort: {{ $adminPort }}}
startupProbe:
  httpGet: {path: /readyz, port: {{ $adminPort }}}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 120
livenessProbe:
  httpGet: {path: /healthz, port: {{ $adminPort }}}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 768Mi}
securityContext:
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
volumeMounts:
  - {name: modeltap, mountPath: /etc/modeltap, readOnly: true}
  {{- if .intercept }}
  - {name: modeltap-key, mountPath: /var/lib/modeltap}
  - {name: modeltap-trust, mountPath: /var/run/modeltap}
  {{- end }}
{{- end -}}

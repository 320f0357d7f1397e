# These need recording.yaml. docs/runbooks.md explains them, and says what to do.
groups:
  # The only alerts that page for a model. An incident raises one of these, whichever it began as. Whatever
  # can change while it lasts is an annotation, since a new label would notify again.
  - name: modeltap-pages
    rules:
      - alert: ModeltapModelIdChanged
        expr: |
          max by (upstream, request_model) (model:modeltap_incident_open:first_kind{kind="model_id"})
          and on (upstream, request_model) incident:modeltap_incident_open:exposed
        labels:
          severity: critical
        annotations:
          summary: Another model ID answers to {{ $labels.request_model }} at {{ $labels.upstream }}
          description: &what_moved >-
            {{ $model := printf "upstream=%q, request_model=%q" $labels.upstream $labels.request_model -}}
            On {{ $labels.request_model }}
            {{- with printf "incident:modeltap_incident_open:held{%s}" $model | query | sortByLabel "what" }},
            {{ . | first | label "what" }}{{ end }}. Nothing on our side explains it.
            {{- with printf "count by (service) (modeltap_finding_open{%s, kind!~'fingerprint|service', cause='provider', service!=''})" $model | query }}
            Seen by {{ range $i, $seen := sortByLabel "service" . }}{{ if lt $i 10 }}{{ if $i }}, {{ end }}{{ $seen.Labels.service }}{{ else if eq $i 10 }} and more{{ end }}{{ end }}.
            {{- end }}
          runbook: docs/runbooks.md#modeltapmodelidchanged
      - alert: ModeltapShapeShifted
        expr: |
          max by (upstream, request_model) (model:modeltap_incident_open:first_kind{kind!~"model_id|tokens"})
          and on (upstream, request_model) incident:modeltap_incident_open:exposed
        labels:
          severity: critical
        annotations:
          summary: The answers of {{ $labels.request_model }} at {{ $labels.upstream }} have changed
          description: *what_moved
          runbook: docs/runbooks.md#modeltapshapeshifted
      - alert: ModeltapTokenUsageChanged
        expr: |
          max by (upstream, request_model) (model:modeltap_incident_open:first_kind{kind="tokens"})
          and on (upstream, request_model) incident:modeltap_incident_open:exposed
        labels:
          severity: critical
        annotations:
          summary: The token usage of {{ $labels.request_model }} at {{ $labels.upstream }} has changed
          description: *what_moved
          runbook: docs/runbooks.md#modeltaptokenusagechanged

  - name: modeltap-models
    rules:
      # This and the next are evidence when the model has an incident, and then say nothing more.
      - alert: ModeltapFingerprintsReplaced
        expr: |
          count by (upstream, request_model) (last_over_time(modeltap_finding_open{kind="fingerprint"}[10m]))
          unless on (upstream, request_model) incident:modeltap_incident_open:held
        for: 15m
        labels:
          severity: info
        annotations:
          summary: New builds serve {{ $labels.request_model }} at {{ $labels.upstream }}
          description: Its usual fingerprints have been replaced. By itself this is no sign of another model.
          runbook: docs/runbooks.md#modeltapfingerprintsreplaced
      - alert: ModeltapLatencyHigh
        expr: |
          count by (upstream, request_model) (
            last_over_time(modeltap_finding_open{worse=~"pace|time_to_first_chunk"}[10m])
          )
          unless on (upstream, request_model) incident:modeltap_incident_open:held
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Answers of {{ $labels.request_model }} at {{ $labels.upstream }} have slowed down
          description: The first chunk, or an answer of the same length, takes at least 1.5 times as long as usual.
          runbook: docs/runbooks.md#modeltaplatencyhigh
      # At least 10 failures in the window, so that one bad call on a quiet model is not a rate.
      - alert: ModeltapErrorRateHigh
        expr: |
          model:modeltap_errors:rate10m / model:modeltap_requests:rate10m > 0.05
          and model:modeltap_errors:rate10m * 600 >= 10
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Calls to {{ $labels.request_model }} at {{ $labels.upstream }} are failing
          description: '{{ $value | humanizePercentage }} of them failed in the last 10 minutes.'
          runbook: docs/runbooks.md#modeltaperrorratehigh
      # Only in the first day, so that a stream that was retired on purpose does not alert for ever.
      - alert: ModeltapStreamStale
        expr: |
          count by (environment, service, upstream, request_model, route) (
            last_over_time(modeltap_stream_state{state="stale"}[10m])
          )
          and on (environment, service, upstream, request_model, route)
            last_over_time(modeltap_stream_state{state="watching"}[1d])
          unless on (environment, service, upstream, request_model, route)
            modeltap_stream_state{state!="stale"}
        for: 15m
        labels:
          severity: info
        annotations:
          summary: No calls to {{ $labels.request_model }}{{ with $labels.service }} from {{ . }}{{ end }} are seen any more
          description: The stream has been silent for over twice its longest recent gap. A change would go unnoticed.
          runbook: docs/runbooks.md#modeltapstreamstale

  - name: modeltap-canaries-and-pins
    rules:
      # With an incident it is that one's proof, and says nothing more.
      - alert: ModeltapCanaryDrift
        expr: |
          max by (canary, upstream, request_model) (last_over_time(modeltap_canary_drift[10m])) == 1
          unless on (upstream, request_model) incident:modeltap_incident_open:held
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The answers of {{ $labels.request_model }} to the canary {{ $labels.canary }} have changed
          description: They differ from the baseline's, and no incident is open in live traffic.
          runbook: docs/runbooks.md#modeltapcanarydrift
      - alert: ModeltapCanaryStale
        expr: max by (canary) (last_over_time(modeltap_canary_stale[10m])) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The canary {{ $labels.canary }} has missed a run
          description: Until it runs again, it can neither find a change nor prove one.
          runbook: docs/runbooks.md#modeltapcanarystale
      # It goes on after the date, until the pin is taken out of the file.
      - alert: ModeltapPinRetiring
        expr: |
          min by (request_model, snapshot) (modeltap_pin_retires_timestamp_seconds) < time() + 30 * 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The pin of {{ $labels.request_model }} to {{ $labels.snapshot }} ends on {{ printf "%.10s" ($value | humanizeTimestamp) }}
          description: The snapshot retires then, and calls go to the alias again.
          runbook: docs/runbooks.md#modeltappinretiring
      - alert: ModeltapPinsFileBad
        expr: count by (job) (modeltap_pins_file_bad == 1)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: modeltap cannot use its pins file ({{ $labels.job }})
          description: Running relays keep the pins that they had. One that starts now has none.
          runbook: docs/runbooks.md#modeltappinsfilebad
      - alert: ModeltapPinEscaped
        expr: sum by (job) (increase(modeltap_pin_escaped_total[10m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Calls are getting past a pin ({{ $labels.job }})
          description: They reach the alias, and so the model that the pin should keep them from.
          runbook: docs/runbooks.md#modeltappinescaped

  - name: modeltap-guard
    rules:
      # The windows are long because only a sample is judged. One bad conversation is for the
      # review list, so each `for` outlasts its window.
      - alert: ModeltapGuardAnswersFailing
        expr: |
          sum by (route, mode) (increase(modeltap_guard_verdicts_total{action=~"flag|block"}[30m])) >= 10
          > 0.2 * sum by (route, mode) (increase(modeltap_guard_verdicts_total{action!="unchecked"}[30m]))
        for: 35m
        labels:
          severity: warning
        annotations:
          summary: Over a fifth of the answers on route {{ $labels.route }} fail the guard's checks
          description: The route is in {{ $labels.mode }} mode. The verdicts are on the provider's answers, before any correction.
          runbook: docs/runbooks.md#modeltapguardanswersfailing
      - alert: ModeltapGuardNotChecking
        expr: |
          (
            sum by (route) (increase(modeltap_guard_verdicts_total{action="unchecked"}[10m]))
            + sum by (route) (increase(modeltap_guard_unchecked_total{reason=~"queue_full|internal_error|unreadable"}[10m]))
          ) >= 3
          > 0.25 * sum by (route) (increase(modeltap_guard_verdicts_total{action!="unchecked"}[10m]))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The guard gives no verdict on many answers of route {{ $labels.route }}
          description: They reach users unchecked. The judge may be down, slow or over its budget.
          runbook: docs/runbooks.md#modeltapguardnotchecking

  - name: modeltap-health
    rules:
      # Each `for` outlasts its window, so that a single burst, as in a rollout, raises nothing.
      # What a `busy` hub refuses is sent again, and a `foreign` record is no observation.
      - alert: ModeltapObservationsDropped
        expr: |
          sum by (stage, reason) (
            label_replace(increase(modeltap_observations_dropped_total[10m]), "stage", "sending", "", "")
            or label_replace(increase(modeltap_hub_refused_total{reason!~"busy|foreign"}[10m]), "stage", "receiving", "", "")
            or label_replace(increase(modeltap_hub_missing_total[10m]), "stage", "transit", "", "")
            or label_replace(
              increase(modeltap_unanalysed_total{reason=~"queue_full|internal_error|too_many_streams"}[10m]),
              "stage", "analysis", "", ""
            )
          ) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: modeltap is losing observations in {{ $labels.stage }}{{ with $labels.reason }} ({{ . }}){{ end }}
          description: Calls are still relayed, but detection sees only some of them, or none.
          runbook: docs/runbooks.md#modeltapobservationsdropped
      - alert: ModeltapStateNotSaved
        expr: sum by (job) (increase(modeltap_checkpoint_failures_total[10m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: modeltap cannot save its state ({{ $labels.job }})
          description: Detection goes on, but a restart would lose the findings and learning since the last save.
          runbook: docs/runbooks.md#modeltapstatenotsaved
      # It pages, because the application's calls fail. A target that never answered is not known
      # to be a relay: its admin port may only be unreachable. Under `run`, both end together.
      - alert: ModeltapRelayDown
        expr: |
          avg_over_time(up[5m]) < 0.5
          and up
          and on (job, instance) last_over_time(modeltap_open_calls[1d])
          unless on (job, instance) last_over_time(modeltap_run[1d]) == 1
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: The modeltap relay at {{ $labels.instance }} ({{ $labels.job }}) is down
          description: Calls through it fail until it runs again.
          runbook: docs/runbooks.md#modeltaprelaydown
      - alert: ModeltapNotificationsFailing
        expr: |
          count by (job, destination) (
            modeltap_notification_delay_seconds > 300
            or increase(modeltap_notifications_dropped_total[1h]) > 0
          )
        labels:
          severity: warning
        annotations:
          summary: modeltap cannot notify {{ $labels.destination }} ({{ $labels.job }})
          description: Events are pending or were dropped, so an incident may be going unnoticed.
          runbook: docs/runbooks.md#modeltapnotificationsfailing
      # A target is modeltap's if it gave a hub's metrics in the last day, or if its job is
      # named so. The average also catches a crash loop. A pod that was replaced is no target.
      - alert: ModeltapDown
        expr: |
          avg_over_time(up[10m]) < 0.5
          and up
          and on (job, instance) (up{job=~".*modeltap.*"} or last_over_time(modeltap_hub_queued[1d]))
          unless on (job, instance) last_over_time(modeltap_open_calls[1d])
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: modeltap at {{ $labels.instance }} ({{ $labels.job }}) is down
          description: It is a hub, whose streams are not watched, or a target that has not answered for a day or at all.
          runbook: docs/runbooks.md#modeltapdown
      # A hub whose pod cannot start leaves no target to be down.
      - alert: ModeltapNotWatching
        expr: absent(modeltap_findings_total)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: No modeltap is watching for changes
          description: Prometheus has heard from no hub, and from no relay that runs without one, for 15 minutes.
          runbook: docs/runbooks.md#modeltapnotwatching

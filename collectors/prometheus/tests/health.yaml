rule_files: [../recording.yaml, ../alerts.yaml]

tests:
  - name: steady loss is told by stage, through a counter reset and a new pod
    interval: 1m
    input_series:
      - series: modeltap_observations_dropped_total{instance="a", reason="queue_full"}
        values: 0+5x9 0+5x9 stale
      - series: modeltap_observations_dropped_total{instance="b", reason="queue_full"}
        values: _x22 0+5x10
      - series: modeltap_hub_refused_total{reason="unauthorised"}
        values: 0+1x30
      - series: modeltap_hub_missing_total
        values: 0+1x30
      - series: modeltap_unanalysed_total{reason="too_many_streams"}
        values: 0+1x30
    alert_rule_test:
      - { eval_time: 15m, alertname: ModeltapObservationsDropped, exp_alerts: [] }
      - eval_time: 25m
        alertname: ModeltapObservationsDropped
        exp_alerts:
          - exp_labels: { severity: warning, stage: sending, reason: queue_full }
            exp_annotations:
              summary: modeltap is losing observations in sending (queue_full)
              <<: &loss
                description: Calls are still relayed, but detection sees only some of them, or none.
                runbook: docs/runbooks.md#modeltapobservationsdropped
          - exp_labels: { severity: warning, stage: receiving, reason: unauthorised }
            exp_annotations: { <<: *loss, summary: modeltap is losing observations in receiving (unauthorised) }
          - exp_labels: { severity: warning, stage: transit }
            exp_annotations: { <<: *loss, summary: modeltap is losing observations in transit }
          - exp_labels: { severity: warning, stage: analysis, reason: too_many_streams }
            exp_annotations: { <<: *loss, summary: modeltap is losing observations in analysis (too_many_streams) }

  - name: a burst, a reset, retries and calls that are not meant to be read are no loss
    interval: 1m
    input_series:
      - series: modeltap_observations_dropped_total{reason="queue_full"}
        values: 0 900x9 0x30
      - series: modeltap_unanalysed_total{reason="unknown_api"}
        values: 0+50x40
      - series: modeltap_hub_refused_total{reason="busy"}
        values: 0+50x40
      - series: modeltap_checkpoint_failures_total
        values: 0 3x9 0x30
      - series: modeltap_findings_total
        values: 0x40
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 40m, exp_samples: [] }

  - name: saves that keep failing are told, through a reset and a new pod
    interval: 1m
    input_series:
      - series: modeltap_checkpoint_failures_total{job="hub", instance="a"}
        values: 0+30x5 0+30x5 stale
      - series: modeltap_checkpoint_failures_total{job="hub", instance="b"}
        values: _x13 0+30x10
    alert_rule_test:
      - { eval_time: 15m, alertname: ModeltapStateNotSaved, exp_alerts: [] }
      - eval_time: 16m
        alertname: ModeltapStateNotSaved
        exp_alerts:
          - exp_labels: { severity: warning, job: hub }
            exp_annotations:
              summary: modeltap cannot save its state (hub)
              description: Detection goes on, but a restart would lose the findings and learning since the last save.
              runbook: docs/runbooks.md#modeltapstatenotsaved

  - name: a target that is down or in a crash loop is told, whatever its job is called
    interval: 1m
    input_series:
      - { series: 'up{job="pods", instance="dead"}', values: 1x9 0x30 }
      - { series: 'modeltap_open_calls{job="pods", instance="dead"}', values: 0x9 stale }
      - { series: 'modeltap_run{job="pods", instance="dead"}', values: 0x9 stale }
      - { series: 'up{job="pods", instance="looping"}', values: 1x9 0 0 0 1 0 0 0 1 0 0 0 1 0 0 0 1 }
      - { series: 'modeltap_hub_queued{job="pods", instance="looping"}', values: 0x9 stale }
      - { series: 'up{job="modeltap-sidecar", instance="crashing"}', values: 1x9 0 0 0 1 0 0 0 1 0 0 0 1 0 0 0 1 }
      - { series: 'modeltap_open_calls{job="modeltap-sidecar", instance="crashing"}', values: 0x9 stale }
      - { series: 'up{job="modeltap-hub", instance="never"}', values: _x10 0x30 }
      - { series: 'up{job="pods", instance="not ours"}', values: 0x40 }
    alert_rule_test:
      - { eval_time: 14m, alertname: ModeltapRelayDown, exp_alerts: [] }
      - eval_time: 17m
        alertname: ModeltapRelayDown
        exp_alerts:
          - exp_labels: { severity: critical, job: pods, instance: dead }
            exp_annotations:
              summary: The modeltap relay at dead (pods) is down
              <<: &relay_down
                description: Calls through it fail until it runs again.
                runbook: docs/runbooks.md#modeltaprelaydown
          - exp_labels: { severity: critical, job: modeltap-sidecar, instance: crashing }
            exp_annotations: { <<: *relay_down, summary: The modeltap relay at crashing (modeltap-sidecar) is down }
      - { eval_time: 14m, alertname: ModeltapDown, exp_alerts: [] }
      - eval_time: 25m
        alertname: ModeltapDown
        exp_alerts:
          - exp_labels: { severity: warning, job: pods, instance: looping }
            exp_annotations:
              summary: modeltap at looping (pods) is down
              <<: &down
                description: It is a hub, whose streams are not watched, or a target that has not answered for a day or at all.
                runbook: docs/runbooks.md#modeltapdown
          - exp_labels: { severity: warning, job: modeltap-hub, instance: never }
            exp_annotations: { <<: *down, summary: modeltap at never (modeltap-hub) is down }

  - name: restarts, replaced pods and a finished `run` are no outage
    interval: 1m
    input_series:
      - { series: 'up{job="modeltap-sidecar", instance="same"}', values: 1x9 0x2 1x20 }
      - { series: 'modeltap_open_calls{job="modeltap-sidecar", instance="same"}', values: 0x9 stale _x2 0x20 }
      - { series: 'up{job="modeltap-sidecar", instance="finished"}', values: 1x9 0x20 }
      - { series: 'modeltap_open_calls{job="modeltap-sidecar", instance="finished"}', values: 0x9 stale }
      - { series: 'modeltap_run{job="modeltap-sidecar", instance="finished"}', values: 1x9 stale }
      - { series: 'up{job="modeltap-sidecar", instance="replaced"}', values: 1x9 0 0 stale }
      - { series: 'modeltap_open_calls{job="modeltap-sidecar", instance="replaced"}', values: 0x9 stale }
      - { series: 'up{job="modeltap-hub", instance="old"}', values: 1x9 0 stale }
      - { series: 'modeltap_findings_total{instance="old"}', values: 4x9 stale }
      - { series: 'up{job="modeltap-hub", instance="new"}', values: _x14 0 1x20 }
      - { series: 'modeltap_findings_total{instance="new"}', values: _x15 0x20 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 30m, exp_samples: [] }

  - name: a hub that leaves no target is missed
    interval: 1m
    input_series:
      - { series: modeltap_findings_total, values: 0x4 stale }
    alert_rule_test:
      - { eval_time: 19m, alertname: ModeltapNotWatching, exp_alerts: [] }
      - eval_time: 20m
        alertname: ModeltapNotWatching
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: No modeltap is watching for changes
              description: Prometheus has heard from no hub, and from no relay that runs without one, for 15 minutes.
              runbook: docs/runbooks.md#modeltapnotwatching

  - name: a delayed or dropped notification alerts, and a short outage does not
    interval: 1m
    input_series:
      - series: modeltap_notification_delay_seconds{job="hub", destination="chat-1"}
        values: 0+60x4 0+60x10
      - series: modeltap_notifications_dropped_total{job="hub", destination="webhook-2"}
        values: 0x9 1x5
    alert_rule_test:
      - { eval_time: 4m, alertname: ModeltapNotificationsFailing, exp_alerts: [] }
      - eval_time: 12m
        alertname: ModeltapNotificationsFailing
        exp_alerts:
          - exp_labels: { severity: warning, job: hub, destination: chat-1 }
            exp_annotations:
              summary: modeltap cannot notify chat-1 (hub)
              <<: &undelivered
                description: Events are pending or were dropped, so an incident may be going unnoticed.
                runbook: docs/runbooks.md#modeltapnotificationsfailing
          - exp_labels: { severity: warning, job: hub, destination: webhook-2 }
            exp_annotations: { <<: *undelivered, summary: modeltap cannot notify webhook-2 (hub) }

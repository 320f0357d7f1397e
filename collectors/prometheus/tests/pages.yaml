# A pod that goes away leaves a `stale` mark, as in a real scrape.
rule_files: [../recording.yaml, ../alerts.yaml]
group_eval_order: [modeltap-incidents, modeltap-calls, modeltap-pages, modeltap-models, modeltap-canaries-and-pins, modeltap-health]

tests:
  - name: a repointed alias pages at once, and is over as soon as it is accepted
    interval: 1m
    input_series:
      - series: modeltap_incident_open{instance="a", upstream="up", request_model="m", incident="1", kind="model_id", what="a became b"}
        values: _x2 1x4 0x5
    alert_rule_test:
      - { eval_time: 1m, alertname: ModeltapModelIdChanged, exp_alerts: [] }
      - { eval_time: 2m, alertname: ModeltapShapeShifted, exp_alerts: [] }
      - eval_time: 2m
        alertname: ModeltapModelIdChanged
        exp_alerts: &repointed
          - exp_labels: &page { severity: critical, upstream: up, request_model: m }
            exp_annotations:
              summary: Another model ID answers to m at up
              description: On m, a became b. Nothing on our side explains it.
              runbook: docs/runbooks.md#modeltapmodelidchanged
      - { eval_time: 7m, alertname: ModeltapModelIdChanged, exp_alerts: [] }

  - name: changed token usage pages, unless another hub reports changed answers at the same time
    interval: 1m
    input_series:
      - series: modeltap_incident_open{instance="a", upstream="up", request_model="m", incident="1", kind="tokens", what="reasoning fell"}
        values: _x2 1x4
      - series: modeltap_incident_open{instance="a", upstream="up", request_model="n", incident="2", kind="tokens", what="reasoning fell"}
        values: _x2 1x4
      - series: modeltap_incident_open{instance="b", upstream="up", request_model="n", incident="3", kind="shape", what="length fell"}
        values: _x2 1x4
    alert_rule_test:
      - { eval_time: 1m, alertname: ModeltapTokenUsageChanged, exp_alerts: [] }
      - eval_time: 2m
        alertname: ModeltapTokenUsageChanged
        exp_alerts:
          - exp_labels: *page
            exp_annotations:
              summary: The token usage of m at up has changed
              description: On m, reasoning fell. Nothing on our side explains it.
              runbook: docs/runbooks.md#modeltaptokenusagechanged

  - name: services that join change the words, and not the alert
    interval: 1m
    input_series:
      - series: modeltap_incident_open{instance="a", upstream="up", request_model="m", incident="1", kind="shape", what="length fell"}
        values: 1x9
      - series: modeltap_finding_open{upstream="up", request_model="m", service="shop", kind="shape", cause="provider"}
        values: _x3 1x6
      - series: modeltap_finding_open{upstream="up", request_model="m", service="desk", kind="shape", cause="provider"}
        values: _x3 1x6
      - series: modeltap_finding_open{upstream="up", request_model="m", service="blog", kind="shape", cause="app"}
        values: 1x9
    alert_rule_test:
      - eval_time: 1m
        alertname: ModeltapShapeShifted
        exp_alerts: &shifted
          - exp_labels: *page
            exp_annotations:
              summary: The answers of m at up have changed
              description: On m, length fell. Nothing on our side explains it.
              runbook: &runbook docs/runbooks.md#modeltapshapeshifted
      - eval_time: 5m
        alertname: ModeltapShapeShifted
        exp_alerts:
          - exp_labels: *page
            exp_annotations:
              runbook: *runbook
              summary: The answers of m at up have changed
              description: On m, length fell. Nothing on our side explains it. Seen by desk, shop.

  - name: a defect pages as changed answers
    interval: 1m
    input_series:
      - series: modeltap_incident_open{upstream="up", request_model="m", incident="1", kind="defect", what="empty answers rose"}
        values: 1x9
      - series: modeltap_finding_open{upstream="up", request_model="m", service="shop", kind="defect", cause="provider"}
        values: 1x9
    alert_rule_test:
      - eval_time: 2m
        alertname: ModeltapShapeShifted
        exp_alerts:
          - exp_labels: *page
            exp_annotations:
              runbook: *runbook
              summary: The answers of m at up have changed
              description: On m, empty answers rose. Nothing on our side explains it. Seen by shop.

  - name: a hub that is away for 20 minutes and returns as another pod breaks nothing
    interval: 1m
    input_series:
      - series: modeltap_incident_open{instance="a", upstream="up", request_model="m", incident="1", kind="shape", what="length fell"}
        values: 1x4 stale
      - series: modeltap_incident_open{instance="b", upstream="up", request_model="m", incident="1", kind="shape", what="length fell more"}
        values: _x25 1x4 0x60
    promql_expr_test:
      - expr: count_over_time(ALERTS{severity="critical"}[80m])
        eval_time: 70m
        exp_samples: # one alert, in each of the minutes 0 to 29, and not for the old pod's sake after
          - labels: '{alertname="ModeltapShapeShifted", alertstate="firing", severity="critical", upstream="up", request_model="m"}'
            value: 30
    alert_rule_test:
      - { eval_time: 20m, alertname: ModeltapShapeShifted, exp_alerts: *shifted }

  - name: an incident whose hub never returns ends after an hour
    interval: 1m
    input_series:
      - series: modeltap_incident_open{instance="a", upstream="up", request_model="m", incident="1", kind="model_id", what="a became b"}
        values: 1 stale
    alert_rule_test:
      - { eval_time: 59m, alertname: ModeltapModelIdChanged, exp_alerts: *repointed }
      - { eval_time: 61m, alertname: ModeltapModelIdChanged, exp_alerts: [] }

  - name: two hubs make one alert, which keeps the kind that it began with
    interval: 1m
    input_series:
      - series: modeltap_incident_open{instance="a", upstream="up", request_model="m", incident="1", kind="shape", what="length fell"}
        values: 1x4 0x20
      - series: modeltap_incident_open{instance="b", upstream="up", request_model="m", incident="2", kind="model_id", what="a became b"}
        values: _x2 1x7 0x20
    promql_expr_test:
      - expr: count_over_time(ALERTS{severity="critical"}[20m])
        eval_time: 15m
        exp_samples:
          - labels: '{alertname="ModeltapShapeShifted", alertstate="firing", severity="critical", upstream="up", request_model="m"}'
            value: 10

  - name: two hubs that see two kinds at once make one alert
    interval: 1m
    input_series:
      - series: modeltap_incident_open{instance="a", upstream="up", request_model="m", incident="1", kind="shape", what="length fell"}
        values: 1x4
      - series: modeltap_incident_open{instance="b", upstream="up", request_model="m", incident="2", kind="model_id", what="a became b"}
        values: 1x4
    alert_rule_test:
      - { eval_time: 2m, alertname: ModeltapModelIdChanged, exp_alerts: *repointed }
      - { eval_time: 2m, alertname: ModeltapShapeShifted, exp_alerts: [] }

  - name: a later incident on the same model pages anew
    interval: 1m
    input_series:
      - series: modeltap_incident_open{instance="a", upstream="up", request_model="m", incident="1", kind="model_id", what="a became b"}
        values: 1x2 0x20
      - series: modeltap_incident_open{instance="a", upstream="up", request_model="m", incident="2", kind="shape", what="length fell"}
        values: _x6 1x4
    alert_rule_test:
      - { eval_time: 6m, alertname: ModeltapModelIdChanged, exp_alerts: [] }
      - { eval_time: 6m, alertname: ModeltapShapeShifted, exp_alerts: *shifted }

  - name: names stay text
    interval: 1m
    input_series:
      - series: modeltap_incident_open{upstream="up", request_model="\"} or {{ .X }}\\", incident="1", kind="shape", what="{{ 1 }} %s"}
        values: 1x2
    alert_rule_test:
      - eval_time: 1m
        alertname: ModeltapShapeShifted
        exp_alerts:
          - exp_labels: { severity: critical, upstream: up, request_model: '"} or {{ .X }}\' }
            exp_annotations:
              runbook: *runbook
              summary: The answers of "} or {{ .X }}\ at up have changed
              description: On "} or {{ .X }}\, {{ 1 }} %s. Nothing on our side explains it.

  - name: a pin ends the page after 5 minutes, a restart of the hub does not renew it, and lifting the pin does
    interval: 1m
    input_series:
      - series: modeltap_incident_open{instance="a", upstream="up", request_model="m", incident="1", kind="shape", what="length fell"}
        values: 1x19 stale
      - series: modeltap_incident_mitigated{instance="a", upstream="up", request_model="m", incident="1"}
        values: 0x9 1x9 stale
      - series: modeltap_incident_open{instance="b", upstream="up", request_model="m", incident="1", kind="shape", what="length fell"}
        values: _x45 1x15
      - series: modeltap_incident_mitigated{instance="b", upstream="up", request_model="m", incident="1"}
        values: _x45 1x9 0x5
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{severity="critical"}[38m])', eval_time: 54m, exp_samples: [] }
    alert_rule_test:
      - { eval_time: 13m, alertname: ModeltapShapeShifted, exp_alerts: *shifted }
      - { eval_time: 15m, alertname: ModeltapShapeShifted, exp_alerts: [] }
      - { eval_time: 55m, alertname: ModeltapShapeShifted, exp_alerts: *shifted }

  - name: a pin that holds on only one of two hubs ends no page
    interval: 1m
    input_series:
      - series: modeltap_incident_open{instance="a", upstream="up", request_model="m", incident="1", kind="model_id", what="a became b"}
        values: 1x30
      - series: modeltap_incident_mitigated{instance="a", upstream="up", request_model="m", incident="1"}
        values: 0 1x29
      - series: modeltap_incident_open{instance="b", upstream="up", request_model="m", incident="2", kind="model_id", what="a became b"}
        values: 1x30
      - series: modeltap_incident_mitigated{instance="b", upstream="up", request_model="m", incident="2"}
        values: 0x19 1x10
    alert_rule_test:
      - { eval_time: 19m, alertname: ModeltapModelIdChanged, exp_alerts: *repointed }
      - { eval_time: 25m, alertname: ModeltapModelIdChanged, exp_alerts: [] }

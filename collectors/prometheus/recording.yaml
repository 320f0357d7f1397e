# alerts.yaml needs these. None of them names a job, or keeps a label of the pod.
groups:
  - name: modeltap-incidents
    rules:
      # Open incidents. One that vanished without closing counts for another hour: its hub is
      # restarting, and will bring it back.
      - record: incident:modeltap_incident_open:held
        expr: |
          max by (upstream, request_model, incident, kind, what) (
            modeltap_incident_open == 1
            or on (incident) (
              last_over_time(modeltap_incident_open[1h])
              unless on (incident) last_over_time(modeltap_incident_open[1h]) == 0
            )
          )
      # One series for each model that has an incident, on however many hubs. It keeps the kind
      # that it began with, as another kind would be another alert and so another notification.
      - record: model:modeltap_incident_open:first_kind
        expr: |
          (
            max by (upstream, request_model, kind) (model:modeltap_incident_open:first_kind)
            and on (upstream, request_model) incident:modeltap_incident_open:held
          )
          or on (upstream, request_model)
            max by (upstream, request_model, kind) (incident:modeltap_incident_open:held{kind="model_id"})
          or on (upstream, request_model)
            max by (upstream, request_model, kind) (incident:modeltap_incident_open:held{kind!="tokens"})
          or on (upstream, request_model)
            max by (upstream, request_model, kind) (incident:modeltap_incident_open:held)
      # While its hub is away, an incident stays as mitigated as it was.
      - record: incident:modeltap_incident_mitigated:held
        expr: |
          min by (upstream, request_model, incident) (modeltap_incident_mitigated)
          or (incident:modeltap_incident_mitigated:held and on (incident) incident:modeltap_incident_open:held)
      # The incidents that need someone: no pin has kept users from them for the last 5 minutes.
      - record: incident:modeltap_incident_open:exposed
        expr: |
          incident:modeltap_incident_open:held
          unless on (incident) min_over_time(incident:modeltap_incident_mitigated:held[5m]) == 1

  - name: modeltap-calls
    rules:
      - record: model:modeltap_requests:rate10m
        expr: sum by (upstream, request_model) (rate(modeltap_requests_total[10m]))
      # A caller that hangs up is no failure of the provider's.
      - record: model:modeltap_errors:rate10m
        expr: |
          sum by (upstream, request_model) (
            rate(modeltap_errors_total{error_type!="client_disconnected"}[10m])
          )

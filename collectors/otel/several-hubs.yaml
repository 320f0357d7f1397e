# Sidecars -> Collector (contrib, 0.153 or later) -> several hubs, routed by service. Written from
# the Collector's documentation, and not run.
# Point `serve --hub` at the Collector. It needs MODELTAP_HUB_TOKEN, and your hubs listed below.
extensions:
  # Without it, anyone who can reach the Collector could feed the hub.
  bearertokenauth/modeltap:
    token: ${env:MODELTAP_HUB_TOKEN}

receivers:
  # For observations alone. Beside another OTLP receiver, give it ports of its own.
  otlp/modeltap:
    protocols:
      grpc:
        endpoint: ${env:POD_IP:-127.0.0.1}:4317
        auth: { authenticator: bearertokenauth/modeltap }
      http:
        endpoint: ${env:POD_IP:-127.0.0.1}:4318
        auth: { authenticator: bearertokenauth/modeltap }

# No batching or sampling: sidecars batch, and the hub needs every call soon after it ends.
processors:
  memory_limiter:
    check_interval: 1s
    limit_percentage: 80
    spike_limit_percentage: 20
  # Older Collectors ignore `routing_key: service` for logs, and would scatter each stream over all
  # hubs. Every version routes logs by trace ID, which the hub does not read. So that names the service.
  transform/modeltap:
    log_statements:
      - context: log
        statements:
          - set(trace_id.string, MD5(resource.attributes["service.name"]))

exporters:
  load_balancing/modeltap:
    routing_key: traceID
    protocol:
      otlp:
        tls: { insecure: true }
        headers:
          authorization: Bearer ${env:MODELTAP_HUB_TOKEN}
        sending_queue: { num_consumers: 1, queue_size: 5000 } # one consumer keeps the order
        retry_on_failure: { max_interval: 5s, max_elapsed_time: 30m }
    # A fixed list, the same on every Collector. With `dns` or `k8s`, the services of a hub that
    # restarts would move to another, which has none of their baselines.
    resolver:
      static:
        hostnames: ["modeltap-a-hub.modeltap.svc:4317", "modeltap-b-hub.modeltap.svc:4317"]

service:
  extensions: [bearertokenauth/modeltap]
  pipelines:
    logs/modeltap:
      receivers: [otlp/modeltap]
      processors: [memory_limiter, transform/modeltap]
      exporters: [load_balancing/modeltap]

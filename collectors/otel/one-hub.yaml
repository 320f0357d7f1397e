# Sidecars -> Collector (contrib, 0.153 or later) -> one hub. Written from the Collector's
# documentation, and not run.
# Point `serve --hub` at the Collector. It needs MODELTAP_HUB_TOKEN and MODELTAP_HUB (HOST:4317).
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

exporters:
  otlp_grpc/modeltap:
    endpoint: ${env:MODELTAP_HUB}
    tls: { insecure: true }
    headers:
      authorization: Bearer ${env:MODELTAP_HUB_TOKEN}
    sending_queue: { num_consumers: 1, queue_size: 5000 } # one consumer keeps the order
    retry_on_failure: { max_interval: 5s, max_elapsed_time: 30m }

service:
  extensions: [bearertokenauth/modeltap]
  pipelines:
    logs/modeltap:
      receivers: [otlp/modeltap]
      processors: [memory_limiter]
      exporters: [otlp_grpc/modeltap]

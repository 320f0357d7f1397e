# Copies GenAI spans, and the log records with their content, from your Collector (contrib, 0.153
# or later) to one or several hubs. Written from the Collector's documentation, and not run.
# Add it as a second `--config`. It needs MODELTAP_HUB_TOKEN, and your hubs listed below.
# These pipelines read the receiver `otlp` beside yours, so they see spans before tail sampling.
receivers:
  otlp:
    protocols: { grpc: {}, http: {} }

processors:
  # A filter drops what matches.
  filter/modeltap_spans:
    error_mode: ignore
    trace_conditions:
      - >-
        span.attributes["gen_ai.request.model"] == nil
        and span.attributes["gen_ai.response.model"] == nil
        and span.attributes["ai.model.id"] == nil
        and span.attributes["openinference.span.kind"] != "LLM"
    log_conditions:
      - >-
        not IsMatch(log.event_name, "^gen_ai[.]")
        and not IsMatch(log.attributes["event.name"], "^gen_ai[.]")
  # As in several-hubs.yaml, a hash of the service is the routing key. So a service's spans, log
  # records and sidecars all reach one hub, which reads the real trace ID from the attribute.
  transform/modeltap_spans:
    error_mode: ignore
    trace_statements:
      - set(span.attributes["modeltap.trace_id"], span.trace_id.string)
      - set(span.trace_id.string, MD5(resource.attributes["service.name"]))
    log_statements:
      - set(log.attributes["modeltap.trace_id"], log.trace_id.string)
      - set(log.trace_id.string, MD5(resource.attributes["service.name"]))
  # It bounds a request's size, and keeps a hub's outage from failing your applications' exports.
  batch/modeltap_spans:
    send_batch_size: 128
    send_batch_max_size: 128

exporters:
  load_balancing/modeltap_spans:
    routing_key: traceID
    protocol:
      otlp:
        timeout: 30s
        tls: { insecure: true }
        headers:
          authorization: Bearer ${env:MODELTAP_HUB_TOKEN}
        sending_queue: { num_consumers: 1, queue_size: 1000 } # one consumer keeps the order
        retry_on_failure: { max_interval: 5s, max_elapsed_time: 30m }
    resolver:
      static:
        hostnames: ["modeltap-hub.modeltap.svc:4317"] # the same list on every Collector

service:
  pipelines:
    traces/modeltap_spans:
      receivers: [otlp]
      processors: [filter/modeltap_spans, transform/modeltap_spans, batch/modeltap_spans]
      exporters: [load_balancing/modeltap_spans]
    logs/modeltap_spans:
      receivers: [otlp]
      processors: [filter/modeltap_spans, transform/modeltap_spans, batch/modeltap_spans]
      exporters: [load_balancing/modeltap_spans]

# OpenTelemetry Collector: OTLP in. Spans go through a queue on disk to Jaeger, and metrics to Prometheus.
#
# The defaults suit docker-compose.yml. To run a Collector elsewhere, set the five COLLECTOR_* variables.
# The receivers have no authentication: Compose publishes them on 127.0.0.1 only.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_GRPC_ADDRESS:-0.0.0.0:4317}
        # The same limit as HTTP's, so that the choice of protocol does not decide what gets through.
        max_recv_msg_size_mib: 20
      http:
        endpoint: ${env:COLLECTOR_HTTP_ADDRESS:-0.0.0.0:4318}

# There is no batch processor, on purpose. It would acknowledge spans while they are only in memory;
# without it, a sender is told "accepted" once its spans are in the queue on disk.
processors:
  # Near the limit, senders are told to retry later.
  memory_limiter:
    check_interval: 1s
    limit_mib: 400
    spike_limit_mib: 100

  # Jaeger's Badger storage indexes every value, and refuses a span with one of 65,000 bytes or more.
  # It calls that a temporary failure, so ten such requests would hold up the queue for ever.
  transform/truncate:
    error_mode: ignore
    trace_statements:
      - truncate_all(resource.attributes, 60000)
      - truncate_all(span.attributes, 60000)
      - truncate_all(spanevent.attributes, 60000)
      - set(span.status.message, Substring(span.status.message, 0, 60000, true))
        where Len(span.status.message) > 60000

  # A child session begins after its parent's span has ended. Jaeger's page warns of clock skew for that,
  # unless both spans have the same `ip`, which it takes as the name of their host.
  transform/same_host:
    error_mode: ignore
    trace_statements:
      - set(resource.attributes["ip"], resource.attributes["host.name"])
        where resource.attributes["ip"] == nil and resource.attributes["host.name"] != nil

exporters:
  otlp_http/jaeger:
    endpoint: ${env:COLLECTOR_JAEGER_URL:-http://jaeger:4318}
    timeout: 60s
    sending_queue:
      storage: file_storage
      sizer: bytes
      queue_size: 1073741824 # 1 GiB. When it is full, senders are told to retry later.
    retry_on_failure:
      initial_interval: 1s
      max_elapsed_time: 0 # Never give up. The default drops spans after five minutes.

  # Used only if Hermes sends metrics. There is no queue and no retry: Hermes keeps the totals and sends them
  # again, so it has to know when they did not arrive.
  prometheus_remote_write:
    http:
      endpoint: ${env:COLLECTOR_PROMETHEUS_URL:-http://prometheus:9090}/api/v1/write
    remote_write_queue:
      enabled: false
    retry_on_failure:
      enabled: false
    # The scope's version would start new series at every upgrade, and sums would count both for a while.
    disable_scope_info: true
    resource_constant_labels:
      included: [host.name]

  # A second back end gets a queue of its own. Uncomment this, add otlp_http/second to the exporters
  # for traces below, and pass SECOND_BACKEND_TOKEN in the collector's environment.
  # otlp_http/second:
  #   endpoint: ${env:SECOND_BACKEND_URL:-https://otlp.example.com}
  #   headers:
  #     authorization: Bearer ${env:SECOND_BACKEND_TOKEN}
  #   sending_queue:
  #     storage: file_storage
  #     sizer: bytes
  #     queue_size: 1073741824 # The default holds only 1,000 requests. A full queue stalls every back end.
  #   retry_on_failure:
  #     max_elapsed_time: 0

extensions:
  file_storage:
    directory: ${env:COLLECTOR_DATA_DIR:-/var/lib/otelcol}
    fsync: true
    # The queue's file never shrinks by itself after an outage.
    compaction:
      on_rebound: true
      directory: ${env:COLLECTOR_DATA_DIR:-/var/lib/otelcol}
      cleanup_on_start: true

service:
  extensions: [file_storage]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, transform/truncate, transform/same_host]
      exporters: [otlp_http/jaeger]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [prometheus_remote_write]
  telemetry:
    metrics:
      level: none # Nothing here scrapes them, and they would open port 8888.

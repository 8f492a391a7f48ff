# Prometheus alert rules for hermes-tracing's metrics. Change the thresholds to suit you.
#
# The rules subtract a counter's lowest value in the window from its last. increase() would overestimate,
# because it extrapolates, and a short Hermes run sends only a few points.

groups:
  - name: hermes-tracing
    rules:
      - alert: HermesCronJobFailed
        expr: |
          sum by (instance, host_name, hermes_profile, hermes_cron_job_id) (
            last_over_time(hermes_cron_runs_total{hermes_cron_outcome!="ok"}[15m])
            - min_over_time(hermes_cron_runs_total{hermes_cron_outcome!="ok"}[15m])
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: A run of cron job {{ $labels.hermes_cron_job_id }} failed or was interrupted.
          description: Run `hermes tracing jobs --job {{ $labels.hermes_cron_job_id }}` on {{ $labels.host_name }}.

      - alert: HermesSpendHigh
        expr: sum(last_over_time(hermes_cost_usd_total[1h]) - min_over_time(hermes_cost_usd_total[1h])) > 5
        labels:
          severity: warning
        annotations:
          summary: Hermes spent about ${{ $value | printf "%.2f" }} in the last hour.
          description: Run `hermes tracing usage --since 1h` to see on what.

      - record: hermes:tool_calls:increase15m
        expr: |
          sum by (instance, host_name, hermes_profile, gen_ai_tool_name, error_type) (
            last_over_time(gen_ai_execute_tool_duration_seconds_count[15m])
            - min_over_time(gen_ai_execute_tool_duration_seconds_count[15m])
          )

      # At least five failures, which are also more than half of the tool's calls.
      - alert: HermesToolKeepsFailing
        expr: |
          (sum without (error_type) (hermes:tool_calls:increase15m{error_type!=""}) >= 5)
          > sum without (error_type) (hermes:tool_calls:increase15m) / 2
        labels:
          severity: warning
        annotations:
          summary: The tool {{ $labels.gen_ai_tool_name }} failed {{ $value }} times in 15 minutes.
          description: Run `hermes tracing tools --since 1h` on {{ $labels.host_name }}.

      - alert: HermesExportStuck
        expr: last_over_time(hermes_export_backlog_age_seconds[1h]) > 15 * 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Spans have been waiting to be sent for {{ $value | humanizeDuration }}.
          description: Run `hermes tracing doctor` on {{ $labels.host_name }}.

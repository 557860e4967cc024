# promtool test rules deploy/prometheus/rules_test.yml
# Series have a sample a minute: `0x9 1x9` is ten 0s and ten 1s, `5+2x9` rises from 5 by 2, and `_x9` is nine gaps.
# Each check lists every alert that fires, so a series that is not named in it has stayed quiet.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: a drift of outcomes fires at once, names its partition, and links to a service that is up
    interval: 1m
    input_series:
      - {series: 'erelong_drifting{cluster="c", target="t", kind="outcome", partition="gpu"}', values: 0x9 1x9 0x20}
      - {series: 'erelong_drifting{cluster="c", target="t", kind="outcome", partition="cpu"}', values: 0x40}
      - {series: 'erelong_drifting{cluster="c", target="t", kind="outcome"}', values: 0x40}
      - {series: 'erelong_drifting{cluster="all", target="t", kind="outcome"}', values: 0x9 1x9 0x20}
      - {series: 'erelong_clusters{instance="a:8642"}', values: 1x4 stale}
      - {series: 'erelong_clusters{instance="b:8642"}', values: 1x40}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, cluster) (ALERTS{alertstate="firing"})', eval_time: 9m}
      - {expr: *firing, eval_time: 40m}
      - expr: count by (alertname) (ALERTS)
        eval_time: 10m
        exp_samples: [{labels: '{alertname="ErelongOutcomeDrift"}', value: 2}]
    alert_rule_test:
      - alertname: ErelongOutcomeDrift
        eval_time: 10m
        exp_alerts:
          - exp_labels: {cluster: c, target: t, partition: gpu, service: erelong, severity: warning}
            exp_annotations:
              summary: "Jobs in the partition gpu on c have changed: their t is unlike what was forecast."
              runbook_url: http://b:8642/runbook#erelongoutcomedrift
          - exp_labels: {cluster: all, target: t, service: erelong, severity: warning}
            exp_annotations:
              summary: "Jobs on all have changed: their t is unlike what was forecast."
              runbook_url: http://b:8642/runbook#erelongoutcomedrift

  - name: each slower kind of drift fires by itself, with enough samples, and links to the site's own address
    interval: 1m
    external_labels: {erelong_runbook: "https://portal/erelong/runbook"}
    input_series:
      - {series: 'erelong_drifting{cluster="worse", target="t", kind="error"}', values: 0x9 1x9 0x20}
      - {series: 'erelong_drift_samples{cluster="worse", target="t", kind="error"}', values: 240x40}
      - {series: 'erelong_drifting{cluster="changed", target="t", kind="forecast"}', values: 0x9 1x9 0x20}
      - {series: 'erelong_drift_samples{cluster="changed", target="t", kind="forecast"}', values: 240x40}
      - {series: 'erelong_drifting{cluster="small", target="t", kind="error"}', values: 1x40}
      - {series: 'erelong_drift_samples{cluster="small", target="t", kind="error"}', values: 239x40}
      - {series: 'erelong_drifting{cluster="small", target="t", kind="forecast"}', values: 1x40}
      - {series: 'erelong_drift_samples{cluster="small", target="t", kind="forecast"}', values: 239x40}
      - {series: 'erelong_drifting{cluster="history", target="t", kind="error"}', values: 0x40}
      - {series: 'erelong_drift_samples{cluster="history", target="t", kind="error"}', values: 500x40}
      - {series: 'erelong_drifts_total{cluster="history", target="t", kind="error"}', values: 0+1x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m}
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="ErelongErrorDrift", cluster="worse"}', value: 1}
          - {labels: '{alertname="ErelongForecastDrift", cluster="changed"}', value: 1}
      - {expr: *firing, eval_time: 40m}
    alert_rule_test:
      - alertname: ErelongErrorDrift
        eval_time: 10m
        exp_alerts:
          - exp_labels: {cluster: worse, target: t, service: erelong, severity: info}
            exp_annotations:
              summary: The error in t has risen on worse, and stayed up.
              runbook_url: https://portal/erelong/runbook#erelongerrordrift

  - name: a drift stays one unbroken alert while its cluster moves to another worker and catches up
    interval: 1m
    input_series:
      - {series: 'erelong_drifting{cluster="c", target="t", kind="error", instance="a"}', values: 1x9 stale}
      - {series: 'erelong_drift_samples{cluster="c", target="t", kind="error", instance="a"}', values: 240x9 stale}
      - {series: 'erelong_drifting{cluster="c", target="t", kind="error", instance="b"}', values: _x14 0x3 1x30}
      - {series: 'erelong_drift_samples{cluster="c", target="t", kind="error", instance="b"}', values: _x14 240x34}
    promql_expr_test:
      - expr: sum(count_over_time(ALERTS{alertstate="firing"}[39m30s]))
        eval_time: 40m
        exp_samples: [{labels: '{}', value: 40}]

  - name: lost coverage and losing to the baseline need an hour and a sample
    interval: 1m
    input_series:
      - {series: 'erelong_live_samples{cluster="narrow", target="t"}', values: 400x70}
      - {series: 'erelong_live_p90_coverage_ratio{cluster="narrow", target="t"}', values: 0.75x70}
      - {series: 'erelong_live_samples{cluster="losing", target="t"}', values: 400x70}
      - {series: 'erelong_live_log_error{cluster="losing", target="t", model="erelong"}', values: 1.1x70}
      - {series: 'erelong_live_log_error{cluster="losing", target="t", model="last2"}', values: 1x70}
      - {series: 'erelong_live_samples{cluster="close", target="t"}', values: 400x70}
      - {series: 'erelong_live_p90_coverage_ratio{cluster="close", target="t"}', values: 0.82x70}
      - {series: 'erelong_live_log_error{cluster="close", target="t", model="erelong"}', values: 0.02x70}
      - {series: 'erelong_live_log_error{cluster="close", target="t", model="last2"}', values: 0.01x70}
      - {series: 'erelong_live_samples{cluster="small", target="t"}', values: 399x70}
      - {series: 'erelong_live_p90_coverage_ratio{cluster="small", target="t"}', values: 0.1x70}
      - {series: 'erelong_live_log_error{cluster="small", target="t", model="erelong"}', values: 3x70}
      - {series: 'erelong_live_log_error{cluster="small", target="t", model="last2"}', values: 1x70}
    promql_expr_test:
      - {expr: *firing, eval_time: 59m}
      - expr: *firing
        eval_time: 61m
        exp_samples:
          - {labels: '{alertname="ErelongCoverageLost", cluster="narrow"}', value: 1}
          - {labels: '{alertname="ErelongLosingToBaseline", cluster="losing"}', value: 1}

  - name: losing to the scheduler needs a margin, six hours and a sample
    interval: 1m
    input_series:
      - {series: 'erelong_log_error{cluster="losing", target="t", model="paired"}', values: 1.1x370}
      - {series: 'erelong_log_error{cluster="losing", target="t", model="scheduler"}', values: 1x370}
      - {series: 'erelong_compared_total{cluster="losing", target="t"}', values: 400x370}
      - {series: 'erelong_log_error{cluster="close", target="t", model="paired"}', values: 1.04x370}
      - {series: 'erelong_log_error{cluster="close", target="t", model="scheduler"}', values: 1x370}
      - {series: 'erelong_compared_total{cluster="close", target="t"}', values: 400x370}
      - {series: 'erelong_log_error{cluster="burst", target="t", model="paired"}', values: 1x9 2x300 1x60}
      - {series: 'erelong_log_error{cluster="burst", target="t", model="scheduler"}', values: 1x370}
      - {series: 'erelong_compared_total{cluster="burst", target="t"}', values: 400x370}
      - {series: 'erelong_log_error{cluster="small", target="t", model="paired"}', values: 3x370}
      - {series: 'erelong_log_error{cluster="small", target="t", model="scheduler"}', values: 1x370}
      - {series: 'erelong_compared_total{cluster="small", target="t"}', values: 399x370}
    promql_expr_test:
      - {expr: *firing, eval_time: 359m}
      - expr: *firing
        eval_time: 370m
        exp_samples: [{labels: '{alertname="ErelongLosingToScheduler", cluster="losing"}', value: 1}]

  - name: a dead feed is distinguished from an idle cluster, a restart, a move, and a producer that never ticks
    interval: 1m
    input_series:
      - {series: 'erelong_events_total{cluster="dead", kind="tick"}', values: 100+6x9 154x30}
      - {series: 'erelong_events_total{cluster="dead", kind="load"}', values: 0+1x40}
      - {series: 'erelong_events_total{cluster="idle", kind="tick"}', values: 100+6x40}
      - {series: 'erelong_events_total{cluster="idle", kind="submitted"}', values: 7x40}
      - {series: 'erelong_events_total{cluster="restarted", kind="tick"}', values: 100+6x9 stale _x8 130+6x21}
      - {series: 'erelong_events_total{cluster="moved", kind="tick", instance="a"}', values: 100+6x9 stale}
      - {series: 'erelong_events_total{cluster="moved", kind="tick", instance="b"}', values: _x12 130+6x28}
      - {series: 'erelong_events_total{cluster="tickless", kind="tick"}', values: 0x40}
      - {series: 'erelong_events_total{cluster="tickless", kind="submitted"}', values: 5000x40}
      - {series: 'erelong_catching_up{cluster="tickless"}', values: 0x40}
      - {series: 'erelong_events_total{cluster="edited", kind="tick"}', values: 100x40}
      - {series: 'erelong_events_total{cluster="edited", kind="changed"}', values: 1+1x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 22m}
      - expr: &ever 'count by (alertname, cluster, instance) (count_over_time(ALERTS{alertstate="firing"}[1d]))'
        eval_time: 40m
        exp_samples: [{labels: '{alertname="ErelongFeedStalled", cluster="dead"}', value: 1}]

  - name: a log that was dead at the start has stalled, and one whose history is being read has not
    interval: 1m
    input_series:
      - {series: 'erelong_events_total{cluster="dead", kind="tick"}', values: 0x40}
      - {series: 'erelong_events_total{cluster="dead", kind="submitted"}', values: 5000x40}
      - {series: 'erelong_events_total{cluster="dead", kind="site"}', values: 1+1x40}
      - {series: 'erelong_catching_up{cluster="dead"}', values: 1x40}
      - {series: 'erelong_events_total{cluster="reading", kind="tick"}', values: 0x40}
      - {series: 'erelong_events_total{cluster="reading", kind="submitted"}', values: 5000+5000x40}
      - {series: 'erelong_catching_up{cluster="reading"}', values: 1x40}
    promql_expr_test:
      - expr: *ever
        eval_time: 40m
        exp_samples: [{labels: '{alertname="ErelongFeedStalled", cluster="dead"}', value: 1}]

  - name: a source that never gave a job is found, and a spare worker is not
    interval: 1m
    input_series:
      - {series: 'erelong_clusters{job="erelong-empty", instance="a"}', values: 0x40}
      - {series: 'erelong_clusters{job="erelong", instance="spare"}', values: 0x40}
      - {series: 'erelong_clusters{job="erelong", instance="b"}', values: 0x9 2x30}
      - {series: 'erelong_events_total{cluster="blind", kind="tick"}', values: 1+6x40}
      - {series: 'erelong_events_total{cluster="blind", kind="submitted"}', values: 0x40}
      - {series: 'erelong_events_total{cluster="used", kind="tick"}', values: 1+6x40}
      - {series: 'erelong_events_total{cluster="used", kind="submitted"}', values: 0x9 1x30}
    promql_expr_test:
      - expr: count by (alertname, job, cluster) (count_over_time(ALERTS{alertstate="firing"}[1d]))
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="ErelongNoJobs", job="erelong-empty"}', value: 1}
          - {labels: '{alertname="ErelongNoJobs", cluster="blind"}', value: 1}

  - name: a silent source, a failing poller and a wait for Kafka fire only once they last
    interval: 1m
    input_series:
      - {series: 'erelong_source_silent{instance="misspelt", source="log-2"}', values: 1x40}
      - {series: 'erelong_source_silent{instance="misspelt", source="log-1"}', values: 0x40}
      - {series: 'erelong_source_silent{instance="late", source="log-1"}', values: 1x25 0x14}
      - {series: 'erelong_source_failing{instance="broken", source="sacct"}', values: 0x9 1x30}
      - {series: 'erelong_source_failing{instance="restarted", source="sacct"}', values: 0x9 1x3 0x9 1x3 0x12}
      - {series: 'erelong_publish_wait_seconds{instance="cut-off"}', values: 0+60x40}
      - {series: 'erelong_publish_wait_seconds{instance="restarted"}', values: 0+60x8 0x31}
    promql_expr_test:
      - expr: count by (alertname, instance, source) (count_over_time(ALERTS{alertstate="firing"}[1d]))
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="ErelongSourceSilent", instance="misspelt", source="log-2"}', value: 1}
          - {labels: '{alertname="ErelongPollerFailing", instance="broken", source="sacct"}', value: 1}
          - {labels: '{alertname="ErelongPublishStalled", instance="cut-off"}', value: 1}

  - name: a gap fires for an hour, also if it was found before the first scrape
    interval: 1m
    input_series:
      - {series: 'erelong_source_gaps_total{instance="truncated", source="log-1"}', values: 0x9 1x70}
      - {series: 'erelong_source_last_gap_timestamp_seconds{instance="truncated", source="log-1"}', values: 0x9 590x70}
      - {series: 'erelong_source_gaps_total{instance="restarted", source="log-1"}', values: _x10 1x70}
      - {series: 'erelong_source_last_gap_timestamp_seconds{instance="restarted", source="log-1"}', values: _x10 590x70}
      - {series: 'erelong_source_gaps_total{instance="whole", source="log-1"}', values: 0x80}
      - {series: 'erelong_source_last_gap_timestamp_seconds{instance="whole", source="log-1"}', values: 0x80}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m}
      - {expr: *firing, eval_time: 70m}
      - expr: *ever
        eval_time: 80m
        exp_samples:
          - {labels: '{alertname="ErelongLogGap", instance="truncated"}', value: 1}
          - {labels: '{alertname="ErelongLogGap", instance="restarted"}', value: 1}

  - name: an engine is stuck after a quarter of an hour in one step
    interval: 1m
    input_series:
      - {series: 'erelong_engine_busy_seconds{instance="stuck"}', values: 0+60x20}
      - {series: 'erelong_engine_busy_seconds{instance="slow"}', values: 0+60x10 0+60x9}
    promql_expr_test:
      - expr: *ever
        eval_time: 20m
        exp_samples: [{labels: '{alertname="ErelongEngineStuck", instance="stuck"}', value: 1}]

  - name: refused jobs are an alert for an hour, once the service has caught up
    interval: 1m
    input_series:
      - {series: 'erelong_refused_jobs_total{cluster="full"}', values: 0x9 500x70}
      - {series: 'erelong_refused_jobs_total{cluster="restored"}', values: 500x80}
      - {series: 'erelong_catching_up{cluster="full"}', values: 1x12 0x67}
    promql_expr_test:
      - {expr: *firing, eval_time: 11m}
      - {expr: *firing, eval_time: 75m}
      - expr: *firing
        eval_time: 65m
        exp_samples: [{labels: '{alertname="ErelongJobsRefused", cluster="full"}', value: 1}]

  - name: rejected records count when they are many, a real share, and not history
    interval: 1m
    input_series:
      - {series: 'erelong_rejected_records_total{instance="spoilt", stage="log"}', values: 0x69 0+5x30}
      - {series: 'erelong_events_total{instance="spoilt", cluster="a", kind="ended"}', values: 0+10x100}
      - {series: 'erelong_events_total{instance="spoilt", cluster="a", kind="load"}', values: 0+1000x100}
      - {series: 'erelong_rejected_records_total{instance="all-bad", stage="event"}', values: 0x69 0+5x30}
      - {series: 'erelong_rejected_records_total{instance="few", stage="log"}', values: 0x69 5x30}
      - {series: 'erelong_rejected_records_total{instance="huge", stage="log"}', values: 0+1x100}
      - {series: 'erelong_events_total{instance="huge", cluster="b", kind="ended"}', values: 0+1000x100}
      - {series: 'erelong_rejected_records_total{instance="connector", stage="log"}', values: 0+1x100}
      - {series: 'erelong_published_events_total{instance="connector", kind="ended"}', values: 0+1000x100}
      - {series: 'erelong_rejected_records_total{instance="started", stage="log"}', values: 0 900x99}
      - {series: 'erelong_process_start_time_seconds{instance="started"}', values: 0x100}
      - {series: 'erelong_rejected_records_total{instance="behind", stage="event"}', values: 0x69 0+50x9 450x20}
      - {series: 'erelong_catching_up{instance="behind", cluster="c"}', values: 0x69 1x9 0x20}
      - {series: 'erelong_last_event_timestamp_seconds{instance="behind", cluster="c"}', values: 0+60x100}
    promql_expr_test:
      - expr: *ever
        eval_time: 100m
        exp_samples:
          - {labels: '{alertname="ErelongRecordsRejected", instance="spoilt"}', value: 1}
          - {labels: '{alertname="ErelongRecordsRejected", instance="all-bad"}', value: 1}

  - name: a model is stale when refits bring no new weights, and not when its cluster is idle
    interval: 1m
    input_series:
      - {series: 'erelong_last_event_timestamp_seconds{cluster="c"}', values: 9000000+60x70}
      - {series: 'erelong_catching_up{cluster="c"}', values: 0x70}
      - {series: 'erelong_last_refit_timestamp_seconds{cluster="c", model="failing"}', values: 1000000x70}
      - {series: 'erelong_unused_refits{cluster="c", model="failing"}', values: 4x70}
      - {series: 'erelong_refits_total{cluster="c", model="never"}', values: 0x70}
      - {series: 'erelong_unused_refits{cluster="c", model="never"}', values: 4x70}
      - {series: 'erelong_last_refit_timestamp_seconds{cluster="c", model="idle"}', values: 1000000x70}
      - {series: 'erelong_unused_refits{cluster="c", model="idle"}', values: 1x70}
      - {series: 'erelong_last_refit_timestamp_seconds{cluster="c", model="recent"}', values: 8900000x70}
      - {series: 'erelong_refits_total{cluster="c", model="recent"}', values: 3x70}
      - {series: 'erelong_unused_refits{cluster="c", model="recent"}', values: 9x70}
      - {series: 'erelong_last_event_timestamp_seconds{cluster="history"}', values: 9000000+9000x70}
      - {series: 'erelong_catching_up{cluster="history"}', values: 1x70}
      - {series: 'erelong_refits_total{cluster="history", model="m"}', values: 0x70}
      - {series: 'erelong_unused_refits{cluster="history", model="m"}', values: 4x70}
    promql_expr_test:
      - expr: count by (alertname, model) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="ErelongModelStale", model="failing"}', value: 1}
          - {labels: '{alertname="ErelongModelStale", model="never"}', value: 1}

  - name: a checkpoint is stale only while there are changes to save
    interval: 1m
    input_series:
      - {series: 'erelong_unsaved_seconds{instance="failing", shard="0"}', values: 0+60x50}
      - {series: 'erelong_unsaved_seconds{instance="saving", shard="0"}', values: 0+60x24 0+60x25}
      - {series: 'erelong_unsaved_seconds{instance="idle", shard="0"}', values: 0x50}
      - {series: 'erelong_last_checkpoint_timestamp_seconds{instance="idle", shard="0"}', values: 0x50}
    promql_expr_test:
      - expr: *ever
        eval_time: 50m
        exp_samples: [{labels: '{alertname="ErelongCheckpointStale", instance="failing"}', value: 1}]

  - name: down is unreachable or gone, and not restarted or replaced, and links to Prometheus's own copy
    interval: 1m
    external_url: http://prometheus:9090
    input_series:
      - {series: 'up{job="erelong", instance="dead"}', values: 1x4 0x25}
      - {series: 'up{job="erelong", instance="restarted"}', values: 1x4 0x7 1x17}
      - {series: 'up{job="erelong", instance="replaced"}', values: 1x4 stale}
      - {series: 'up{job="erelong-gone", instance="gone"}', values: 1x4 stale}
      - {series: 'up{job="other", instance="other"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname, job, instance) (count_over_time(ALERTS{alertstate="firing"}[1d]))
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="ErelongDown", job="erelong", instance="dead"}', value: 1}
          - {labels: '{alertname="ErelongDown", job="erelong-gone"}', value: 1}
    alert_rule_test:
      - alertname: ErelongDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: erelong, instance: dead, service: erelong, severity: critical}
            exp_annotations: &down
              summary: Prometheus has not reached erelong for 10 minutes. See its Targets page, and then erelong's log.
              runbook_url: http://prometheus:9090/user/runbook.html#erelongdown
          - exp_labels: {job: erelong-gone, service: erelong, severity: critical}
            exp_annotations: *down

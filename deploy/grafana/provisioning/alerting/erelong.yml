# Written by `python -m deploy.monitoring`, from deploy/monitoring/alerts.py.
apiVersion: 1
groups:
- orgId: 1
  name: erelong
  folder: erelong
  interval: 1m
  rules:
  - condition: B
    data:
    - datasourceUid: erelong-prometheus
      model:
        expr: (max by (cluster, target, partition) (max_over_time(erelong_drifting{kind="outcome"}[15m])))
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: Error
    for: 0m
    noDataState: OK
    title: ErelongOutcomeDrift
    annotations:
      summary: 'Jobs{{ with $labels.partition }} in the partition {{ . }}{{ end }} on {{ $labels.cluster }} have changed: their {{ $labels.target }} is unlike what was forecast.'
      runbook_url: '{{ externalURL }}d/erelong-runbook?viewPanel=1'
    labels:
      service: erelong
      severity: warning
    uid: ErelongOutcomeDrift
  - condition: B
    data:
    - datasourceUid: erelong-prometheus
      model:
        expr: |-
          (max by (cluster, target) (max_over_time(erelong_drifting{kind="error"}[15m])))
          and (max by (cluster, target) (max_over_time(erelong_drift_samples{kind="error"}[15m]))) >= 240
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: Error
    for: 0m
    noDataState: OK
    title: ErelongErrorDrift
    annotations:
      summary: The error in {{ $labels.target }} has risen on {{ $labels.cluster }}, and stayed up.
      runbook_url: '{{ externalURL }}d/erelong-runbook?viewPanel=2'
    labels:
      service: erelong
      severity: info
    uid: ErelongErrorDrift
  - condition: B
    data:
    - datasourceUid: erelong-prometheus
      model:
        expr: |-
          (max by (cluster, target) (max_over_time(erelong_drifting{kind="forecast"}[15m])))
          and (max by (cluster, target) (max_over_time(erelong_drift_samples{kind="forecast"}[15m]))) >= 240
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: Error
    for: 0m
    noDataState: OK
    title: ErelongForecastDrift
    annotations:
      summary: The forecasts of {{ $labels.target }} on {{ $labels.cluster }} are unlike those of the weeks before.
      runbook_url: '{{ externalURL }}d/erelong-runbook?viewPanel=3'
    labels:
      service: erelong
      severity: info
    uid: ErelongForecastDrift
  - condition: B
    data:
    - datasourceUid: erelong-prometheus
      model:
        expr: |-
          (max by (cluster, target) (last_over_time(erelong_live_p90_coverage_ratio[15m])))
          and (max by (cluster, target) (last_over_time(erelong_live_samples[15m]))) >= 400
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0.8
            type: lt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: Error
    for: 60m
    noDataState: OK
    title: ErelongCoverageLost
    annotations:
      summary: Too many jobs on {{ $labels.cluster }} go beyond their p90 of {{ $labels.target }}.
      runbook_url: '{{ externalURL }}d/erelong-runbook?viewPanel=4'
    labels:
      service: erelong
      severity: warning
    uid: ErelongCoverageLost
  - condition: B
    data:
    - datasourceUid: erelong-prometheus
      model:
        expr: |-
          (max by (cluster, target) (last_over_time(erelong_live_log_error{model="erelong"}[15m])) - max by (cluster, target) (last_over_time(erelong_live_log_error{model="last2"}[15m])))
          and (max by (cluster, target) (last_over_time(erelong_live_samples[15m]))) >= 400
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0.05
            type: gt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: Error
    for: 60m
    noDataState: OK
    title: ErelongLosingToBaseline
    annotations:
      summary: On {{ $labels.cluster }}, the mean of a user's last two jobs forecasts {{ $labels.target }} better than erelong does.
      runbook_url: '{{ externalURL }}d/erelong-runbook?viewPanel=5'
    labels:
      service: erelong
      severity: warning
    uid: ErelongLosingToBaseline
  - condition: B
    data:
    - datasourceUid: erelong-prometheus
      model:
        expr: |-
          (max by (cluster, target) (last_over_time(erelong_log_error{model="paired"}[15m])) - max by (cluster, target) (last_over_time(erelong_log_error{model="scheduler"}[15m])))
          and (max by (cluster, target) (last_over_time(erelong_compared_total[15m]))) >= 400
          unless on (cluster) erelong_catching_up == 1
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0.05
            type: gt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: Error
    for: 360m
    noDataState: OK
    title: ErelongLosingToScheduler
    annotations:
      summary: On {{ $labels.cluster }}, the scheduler's own estimates of when jobs will start are better than erelong's.
      runbook_url: '{{ externalURL }}d/erelong-runbook?viewPanel=6'
    labels:
      service: erelong
      severity: warning
    uid: ErelongLosingToScheduler
  - condition: B
    data:
    - datasourceUid: erelong-prometheus
      model:
        expr: |-
          (sum by (cluster) (changes(erelong_events_total{kind=~"submitted|held|eligible|changed|started|ended|withdrawn|tick"}[10m])))
          and (max by (cluster) (erelong_events_total{kind="tick"} or erelong_catching_up)) >= 1
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 1
            type: lt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: Error
    for: 5m
    noDataState: OK
    title: ErelongFeedStalled
    annotations:
      summary: No event has come from {{ $labels.cluster }} for 15 minutes, not even a tick.
      runbook_url: '{{ externalURL }}d/erelong-runbook?viewPanel=7'
    labels:
      service: erelong
      severity: critical
    uid: ErelongFeedStalled
  - condition: B
    data:
    - datasourceUid: erelong-prometheus
      model:
        expr: (sum by (job) (erelong_clusters) or sum by (cluster) (erelong_events_total{kind=~"submitted|held|eligible|changed|started|ended|withdrawn"}))
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 1
            type: lt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: Error
    for: 30m
    noDataState: OK
    title: ErelongNoJobs
    annotations:
      summary: erelong is up, but has never received a job{{ with $labels.cluster }} on {{ . }}{{ end }}.
      runbook_url: '{{ externalURL }}d/erelong-runbook?viewPanel=8'
    labels:
      service: erelong
      severity: warning
    uid: ErelongNoJobs
  - condition: B
    data:
    - datasourceUid: erelong-prometheus
      model:
        expr: (max by (instance, cluster, source) (erelong_source_silent))
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: Error
    for: 30m
    noDataState: OK
    title: ErelongSourceSilent
    annotations:
      summary: The source {{ $labels.source }} of {{ $labels.instance }} has never given an event.
      runbook_url: '{{ externalURL }}d/erelong-runbook?viewPanel=9'
    labels:
      service: erelong
      severity: warning
    uid: ErelongSourceSilent
  - condition: B
    data:
    - datasourceUid: erelong-prometheus
      model:
        expr: |-
          (time() - max by (instance, cluster, source) (erelong_source_last_gap_timestamp_seconds))
          and (max by (instance, cluster, source) (erelong_source_gaps_total)) >= 1
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 3600
            type: lt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: Error
    for: 0m
    noDataState: OK
    title: ErelongLogGap
    annotations:
      summary: Lines may have been missed in {{ $labels.source }} of {{ $labels.instance }}.
      runbook_url: '{{ externalURL }}d/erelong-runbook?viewPanel=10'
    labels:
      service: erelong
      severity: warning
    uid: ErelongLogGap
  - condition: B
    data:
    - datasourceUid: erelong-prometheus
      model:
        expr: (max by (instance, cluster, source) (erelong_source_failing))
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: Error
    for: 5m
    noDataState: OK
    title: ErelongPollerFailing
    annotations:
      summary: The poller {{ $labels.source }} of {{ $labels.instance }} has had no answer from Slurm for 5 minutes.
      runbook_url: '{{ externalURL }}d/erelong-runbook?viewPanel=11'
    labels:
      service: erelong
      severity: critical
    uid: ErelongPollerFailing
  - condition: B
    data:
    - datasourceUid: erelong-prometheus
      model:
        expr: (max by (instance) (erelong_publish_wait_seconds))
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 600
            type: gt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: Error
    for: 0m
    noDataState: OK
    title: ErelongPublishStalled
    annotations:
      summary: The connector {{ $labels.instance }} has waited for Kafka for 10 minutes.
      runbook_url: '{{ externalURL }}d/erelong-runbook?viewPanel=12'
    labels:
      service: erelong
      severity: critical
    uid: ErelongPublishStalled
  - condition: B
    data:
    - datasourceUid: erelong-prometheus
      model:
        expr: (max by (instance) (erelong_engine_busy_seconds))
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 900
            type: gt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: Error
    for: 0m
    noDataState: OK
    title: ErelongEngineStuck
    annotations:
      summary: The engines of {{ $labels.instance }} have been in one step for 15 minutes.
      runbook_url: '{{ externalURL }}d/erelong-runbook?viewPanel=13'
    labels:
      service: erelong
      severity: critical
    uid: ErelongEngineStuck
  - condition: B
    data:
    - datasourceUid: erelong-prometheus
      model:
        expr: |-
          (sum by (instance) (increase(erelong_rejected_records_total[1h])) / clamp_min(sum by (instance) (increase(erelong_rejected_records_total[1h])) + sum by (instance) (increase(erelong_events_total{kind=~"submitted|held|eligible|changed|started|ended|withdrawn"}[1h]) or increase(erelong_published_events_total{kind=~"submitted|held|eligible|changed|started|ended|withdrawn"}[1h])) or sum by (instance) (increase(erelong_rejected_records_total[1h])), 1))
          and (sum by (instance) (increase(erelong_rejected_records_total[1h]))) >= 10
          unless on (instance) (time() - erelong_process_start_time_seconds < 3600 or max_over_time(erelong_catching_up[1h]) == 1 and changes(erelong_last_event_timestamp_seconds[1h]) > 0)
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0.01
            type: gt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: Error
    for: 5m
    noDataState: OK
    title: ErelongRecordsRejected
    annotations:
      summary: '{{ $labels.instance }} has rejected over 1% of the last hour''s job records.'
      runbook_url: '{{ externalURL }}d/erelong-runbook?viewPanel=14'
    labels:
      service: erelong
      severity: warning
    uid: ErelongRecordsRejected
  - condition: B
    data:
    - datasourceUid: erelong-prometheus
      model:
        expr: |-
          (sum by (cluster) (increase(erelong_refused_jobs_total[1h])))
          unless on (cluster) erelong_catching_up == 1
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 0
            type: gt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: Error
    for: 0m
    noDataState: OK
    title: ErelongJobsRefused
    annotations:
      summary: Jobs on {{ $labels.cluster }} have got no forecast, since it has too many open ones.
      runbook_url: '{{ externalURL }}d/erelong-runbook?viewPanel=15'
    labels:
      service: erelong
      severity: warning
    uid: ErelongJobsRefused
  - condition: B
    data:
    - datasourceUid: erelong-prometheus
      model:
        expr: |-
          (max by (cluster, model) (erelong_last_event_timestamp_seconds - ignoring (model) group_right () (erelong_last_refit_timestamp_seconds or 0 * erelong_refits_total)))
          and (max by (cluster, model) (erelong_unused_refits)) >= 4
          unless on (cluster) erelong_catching_up == 1
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 1209600
            type: gt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: Error
    for: 60m
    noDataState: OK
    title: ErelongModelStale
    annotations:
      summary: The model {{ $labels.model }} of {{ $labels.cluster }} has taken no new weights from its last four refits.
      runbook_url: '{{ externalURL }}d/erelong-runbook?viewPanel=16'
    labels:
      service: erelong
      severity: warning
    uid: ErelongModelStale
  - condition: B
    data:
    - datasourceUid: erelong-prometheus
      model:
        expr: (max by (instance, shard) (erelong_unsaved_seconds))
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 1800
            type: gt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: Error
    for: 5m
    noDataState: OK
    title: ErelongCheckpointStale
    annotations:
      summary: '{{ $labels.instance }} has changes to shard {{ $labels.shard }} that have gone unsaved for half an hour.'
      runbook_url: '{{ externalURL }}d/erelong-runbook?viewPanel=17'
    labels:
      service: erelong
      severity: warning
    uid: ErelongCheckpointStale
  - condition: B
    data:
    - datasourceUid: erelong-prometheus
      model:
        expr: (up{job=~"erelong.*"} or 0 * (count by (job) (last_over_time(up{job=~"erelong.*"}[1d])) unless count by (job) (up{job=~"erelong.*"})))
        instant: true
        range: false
        refId: A
      refId: A
      relativeTimeRange:
        from: 600
        to: 0
    - datasourceUid: __expr__
      model:
        conditions:
        - evaluator:
            params:
            - 1
            type: lt
        expression: A
        type: threshold
        refId: B
      refId: B
    execErrState: Error
    for: 10m
    noDataState: OK
    title: ErelongDown
    annotations:
      summary: Prometheus has not reached erelong for 10 minutes. See its Targets page, and then erelong's log.
      runbook_url: '{{ externalURL }}d/erelong-runbook?viewPanel=18'
    labels:
      service: erelong
      severity: critical
    uid: ErelongDown

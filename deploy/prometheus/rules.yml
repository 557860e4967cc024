# Written by `python -m deploy.monitoring`, from deploy/monitoring/alerts.py.
groups:
- name: erelong
  rules:
  - alert: ErelongOutcomeDrift
    expr: (max by (cluster, target, partition) (max_over_time(erelong_drifting{kind="outcome"}[15m]))) > 0
    for: 0m
    labels:
      service: erelong
      severity: warning
    annotations:
      summary: 'Jobs{{ with $labels.partition }} in the partition {{ . }}{{ end }} on {{ $labels.cluster }} have changed: their {{ $labels.target }} is unlike what was forecast.'
      runbook_url: '{{ with $externalLabels.erelong_runbook }}{{ . }}{{ else }}{{ with query "erelong_clusters" }}http://{{ . | sortByLabel "instance" | first | label "instance" }}/runbook{{ else }}{{ $externalURL }}/user/runbook.html{{ end }}{{ end }}#erelongoutcomedrift'
  - alert: ErelongErrorDrift
    expr: |-
      (max by (cluster, target) (max_over_time(erelong_drifting{kind="error"}[15m]))) > 0
      and (max by (cluster, target) (max_over_time(erelong_drift_samples{kind="error"}[15m]))) >= 240
    for: 0m
    labels:
      service: erelong
      severity: info
    annotations:
      summary: The error in {{ $labels.target }} has risen on {{ $labels.cluster }}, and stayed up.
      runbook_url: '{{ with $externalLabels.erelong_runbook }}{{ . }}{{ else }}{{ with query "erelong_clusters" }}http://{{ . | sortByLabel "instance" | first | label "instance" }}/runbook{{ else }}{{ $externalURL }}/user/runbook.html{{ end }}{{ end }}#erelongerrordrift'
  - alert: ErelongForecastDrift
    expr: |-
      (max by (cluster, target) (max_over_time(erelong_drifting{kind="forecast"}[15m]))) > 0
      and (max by (cluster, target) (max_over_time(erelong_drift_samples{kind="forecast"}[15m]))) >= 240
    for: 0m
    labels:
      service: erelong
      severity: info
    annotations:
      summary: The forecasts of {{ $labels.target }} on {{ $labels.cluster }} are unlike those of the weeks before.
      runbook_url: '{{ with $externalLabels.erelong_runbook }}{{ . }}{{ else }}{{ with query "erelong_clusters" }}http://{{ . | sortByLabel "instance" | first | label "instance" }}/runbook{{ else }}{{ $externalURL }}/user/runbook.html{{ end }}{{ end }}#erelongforecastdrift'
  - alert: ErelongCoverageLost
    expr: |-
      (max by (cluster, target) (last_over_time(erelong_live_p90_coverage_ratio[15m]))) < 0.8
      and (max by (cluster, target) (last_over_time(erelong_live_samples[15m]))) >= 400
    for: 60m
    labels:
      service: erelong
      severity: warning
    annotations:
      summary: Too many jobs on {{ $labels.cluster }} go beyond their p90 of {{ $labels.target }}.
      runbook_url: '{{ with $externalLabels.erelong_runbook }}{{ . }}{{ else }}{{ with query "erelong_clusters" }}http://{{ . | sortByLabel "instance" | first | label "instance" }}/runbook{{ else }}{{ $externalURL }}/user/runbook.html{{ end }}{{ end }}#erelongcoveragelost'
  - alert: ErelongLosingToBaseline
    expr: |-
      (max by (cluster, target) (last_over_time(erelong_live_log_error{model="erelong"}[15m])) - max by (cluster, target) (last_over_time(erelong_live_log_error{model="last2"}[15m]))) > 0.05
      and (max by (cluster, target) (last_over_time(erelong_live_samples[15m]))) >= 400
    for: 60m
    labels:
      service: erelong
      severity: warning
    annotations:
      summary: On {{ $labels.cluster }}, the mean of a user's last two jobs forecasts {{ $labels.target }} better than erelong does.
      runbook_url: '{{ with $externalLabels.erelong_runbook }}{{ . }}{{ else }}{{ with query "erelong_clusters" }}http://{{ . | sortByLabel "instance" | first | label "instance" }}/runbook{{ else }}{{ $externalURL }}/user/runbook.html{{ end }}{{ end }}#erelonglosingtobaseline'
  - alert: ErelongLosingToScheduler
    expr: |-
      (max by (cluster, target) (last_over_time(erelong_log_error{model="paired"}[15m])) - max by (cluster, target) (last_over_time(erelong_log_error{model="scheduler"}[15m]))) > 0.05
      and (max by (cluster, target) (last_over_time(erelong_compared_total[15m]))) >= 400
      unless on (cluster) erelong_catching_up == 1
    for: 360m
    labels:
      service: erelong
      severity: warning
    annotations:
      summary: On {{ $labels.cluster }}, the scheduler's own estimates of when jobs will start are better than erelong's.
      runbook_url: '{{ with $externalLabels.erelong_runbook }}{{ . }}{{ else }}{{ with query "erelong_clusters" }}http://{{ . | sortByLabel "instance" | first | label "instance" }}/runbook{{ else }}{{ $externalURL }}/user/runbook.html{{ end }}{{ end }}#erelonglosingtoscheduler'
  - alert: ErelongFeedStalled
    expr: |-
      (sum by (cluster) (changes(erelong_events_total{kind=~"submitted|held|eligible|changed|started|ended|withdrawn|tick"}[10m]))) < 1
      and (max by (cluster) (erelong_events_total{kind="tick"} or erelong_catching_up)) >= 1
    for: 5m
    labels:
      service: erelong
      severity: critical
    annotations:
      summary: No event has come from {{ $labels.cluster }} for 15 minutes, not even a tick.
      runbook_url: '{{ with $externalLabels.erelong_runbook }}{{ . }}{{ else }}{{ with query "erelong_clusters" }}http://{{ . | sortByLabel "instance" | first | label "instance" }}/runbook{{ else }}{{ $externalURL }}/user/runbook.html{{ end }}{{ end }}#erelongfeedstalled'
  - alert: ErelongNoJobs
    expr: (sum by (job) (erelong_clusters) or sum by (cluster) (erelong_events_total{kind=~"submitted|held|eligible|changed|started|ended|withdrawn"})) < 1
    for: 30m
    labels:
      service: erelong
      severity: warning
    annotations:
      summary: erelong is up, but has never received a job{{ with $labels.cluster }} on {{ . }}{{ end }}.
      runbook_url: '{{ with $externalLabels.erelong_runbook }}{{ . }}{{ else }}{{ with query "erelong_clusters" }}http://{{ . | sortByLabel "instance" | first | label "instance" }}/runbook{{ else }}{{ $externalURL }}/user/runbook.html{{ end }}{{ end }}#erelongnojobs'
  - alert: ErelongSourceSilent
    expr: (max by (instance, cluster, source) (erelong_source_silent)) > 0
    for: 30m
    labels:
      service: erelong
      severity: warning
    annotations:
      summary: The source {{ $labels.source }} of {{ $labels.instance }} has never given an event.
      runbook_url: '{{ with $externalLabels.erelong_runbook }}{{ . }}{{ else }}{{ with query "erelong_clusters" }}http://{{ . | sortByLabel "instance" | first | label "instance" }}/runbook{{ else }}{{ $externalURL }}/user/runbook.html{{ end }}{{ end }}#erelongsourcesilent'
  - alert: ErelongLogGap
    expr: |-
      (time() - max by (instance, cluster, source) (erelong_source_last_gap_timestamp_seconds)) < 3600
      and (max by (instance, cluster, source) (erelong_source_gaps_total)) >= 1
    for: 0m
    labels:
      service: erelong
      severity: warning
    annotations:
      summary: Lines may have been missed in {{ $labels.source }} of {{ $labels.instance }}.
      runbook_url: '{{ with $externalLabels.erelong_runbook }}{{ . }}{{ else }}{{ with query "erelong_clusters" }}http://{{ . | sortByLabel "instance" | first | label "instance" }}/runbook{{ else }}{{ $externalURL }}/user/runbook.html{{ end }}{{ end }}#erelongloggap'
  - alert: ErelongPollerFailing
    expr: (max by (instance, cluster, source) (erelong_source_failing)) > 0
    for: 5m
    labels:
      service: erelong
      severity: critical
    annotations:
      summary: The poller {{ $labels.source }} of {{ $labels.instance }} has had no answer from Slurm for 5 minutes.
      runbook_url: '{{ with $externalLabels.erelong_runbook }}{{ . }}{{ else }}{{ with query "erelong_clusters" }}http://{{ . | sortByLabel "instance" | first | label "instance" }}/runbook{{ else }}{{ $externalURL }}/user/runbook.html{{ end }}{{ end }}#erelongpollerfailing'
  - alert: ErelongPublishStalled
    expr: (max by (instance) (erelong_publish_wait_seconds)) > 600
    for: 0m
    labels:
      service: erelong
      severity: critical
    annotations:
      summary: The connector {{ $labels.instance }} has waited for Kafka for 10 minutes.
      runbook_url: '{{ with $externalLabels.erelong_runbook }}{{ . }}{{ else }}{{ with query "erelong_clusters" }}http://{{ . | sortByLabel "instance" | first | label "instance" }}/runbook{{ else }}{{ $externalURL }}/user/runbook.html{{ end }}{{ end }}#erelongpublishstalled'
  - alert: ErelongEngineStuck
    expr: (max by (instance) (erelong_engine_busy_seconds)) > 900
    for: 0m
    labels:
      service: erelong
      severity: critical
    annotations:
      summary: The engines of {{ $labels.instance }} have been in one step for 15 minutes.
      runbook_url: '{{ with $externalLabels.erelong_runbook }}{{ . }}{{ else }}{{ with query "erelong_clusters" }}http://{{ . | sortByLabel "instance" | first | label "instance" }}/runbook{{ else }}{{ $externalURL }}/user/runbook.html{{ end }}{{ end }}#erelongenginestuck'
  - alert: ErelongRecordsRejected
    expr: |-
      (sum by (instance) (increase(erelong_rejected_records_total[1h])) / clamp_min(sum by (instance) (increase(erelong_rejected_records_total[1h])) + sum by (instance) (increase(erelong_events_total{kind=~"submitted|held|eligible|changed|started|ended|withdrawn"}[1h]) or increase(erelong_published_events_total{kind=~"submitted|held|eligible|changed|started|ended|withdrawn"}[1h])) or sum by (instance) (increase(erelong_rejected_records_total[1h])), 1)) > 0.01
      and (sum by (instance) (increase(erelong_rejected_records_total[1h]))) >= 10
      unless on (instance) (time() - erelong_process_start_time_seconds < 3600 or max_over_time(erelong_catching_up[1h]) == 1 and changes(erelong_last_event_timestamp_seconds[1h]) > 0)
    for: 5m
    labels:
      service: erelong
      severity: warning
    annotations:
      summary: '{{ $labels.instance }} has rejected over 1% of the last hour''s job records.'
      runbook_url: '{{ with $externalLabels.erelong_runbook }}{{ . }}{{ else }}{{ with query "erelong_clusters" }}http://{{ . | sortByLabel "instance" | first | label "instance" }}/runbook{{ else }}{{ $externalURL }}/user/runbook.html{{ end }}{{ end }}#erelongrecordsrejected'
  - alert: ErelongJobsRefused
    expr: |-
      (sum by (cluster) (increase(erelong_refused_jobs_total[1h]))) > 0
      unless on (cluster) erelong_catching_up == 1
    for: 0m
    labels:
      service: erelong
      severity: warning
    annotations:
      summary: Jobs on {{ $labels.cluster }} have got no forecast, since it has too many open ones.
      runbook_url: '{{ with $externalLabels.erelong_runbook }}{{ . }}{{ else }}{{ with query "erelong_clusters" }}http://{{ . | sortByLabel "instance" | first | label "instance" }}/runbook{{ else }}{{ $externalURL }}/user/runbook.html{{ end }}{{ end }}#erelongjobsrefused'
  - alert: ErelongModelStale
    expr: |-
      (max by (cluster, model) (erelong_last_event_timestamp_seconds - ignoring (model) group_right () (erelong_last_refit_timestamp_seconds or 0 * erelong_refits_total))) > 1209600
      and (max by (cluster, model) (erelong_unused_refits)) >= 4
      unless on (cluster) erelong_catching_up == 1
    for: 60m
    labels:
      service: erelong
      severity: warning
    annotations:
      summary: The model {{ $labels.model }} of {{ $labels.cluster }} has taken no new weights from its last four refits.
      runbook_url: '{{ with $externalLabels.erelong_runbook }}{{ . }}{{ else }}{{ with query "erelong_clusters" }}http://{{ . | sortByLabel "instance" | first | label "instance" }}/runbook{{ else }}{{ $externalURL }}/user/runbook.html{{ end }}{{ end }}#erelongmodelstale'
  - alert: ErelongCheckpointStale
    expr: (max by (instance, shard) (erelong_unsaved_seconds)) > 1800
    for: 5m
    labels:
      service: erelong
      severity: warning
    annotations:
      summary: '{{ $labels.instance }} has changes to shard {{ $labels.shard }} that have gone unsaved for half an hour.'
      runbook_url: '{{ with $externalLabels.erelong_runbook }}{{ . }}{{ else }}{{ with query "erelong_clusters" }}http://{{ . | sortByLabel "instance" | first | label "instance" }}/runbook{{ else }}{{ $externalURL }}/user/runbook.html{{ end }}{{ end }}#erelongcheckpointstale'
  - alert: ErelongDown
    expr: (up{job=~"erelong.*"} or 0 * (count by (job) (last_over_time(up{job=~"erelong.*"}[1d])) unless count by (job) (up{job=~"erelong.*"}))) < 1
    for: 10m
    labels:
      service: erelong
      severity: critical
    annotations:
      summary: Prometheus has not reached erelong for 10 minutes. See its Targets page, and then erelong's log.
      runbook_url: '{{ with $externalLabels.erelong_runbook }}{{ . }}{{ else }}{{ with query "erelong_clusters" }}http://{{ . | sortByLabel "instance" | first | label "instance" }}/runbook{{ else }}{{ $externalURL }}/user/runbook.html{{ end }}{{ end }}#erelongdown'

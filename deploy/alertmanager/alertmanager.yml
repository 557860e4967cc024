# Alerts show on Alertmanager's own page, and go nowhere else until `operators` has a destination.
route:
  receiver: operators
  group_by: [alertname, cluster]
  group_wait: 30s
  repeat_interval: 4d # a drift lasts for days, and needs only one notification
  routes:
    - matchers: [severity="critical"]
      repeat_interval: 4h
    - matchers: [severity="info"]
      receiver: nobody

receivers:
  - name: operators
    # webhook_configs:
    #   - url: https://chat.example.org/hooks/erelong
  - name: nobody

inhibit_rules:
  # While a cluster's feed is stalled, mute the alerts about its forecasts.
  - source_matchers: [alertname="ErelongFeedStalled"]
    target_matchers: [service="erelong", severity="warning", source=""]
    equal: [cluster]
  # An alert that names a cause mutes the one about its symptom.
  - source_matchers: [alertname="ErelongPollerFailing"]
    target_matchers: [alertname="ErelongFeedStalled"]
    equal: [cluster]
  - source_matchers: [alertname=~"ErelongPollerFailing|ErelongPublishStalled"]
    target_matchers: [alertname="ErelongSourceSilent"]
    equal: [instance]
  - source_matchers: [alertname="ErelongSourceSilent"]
    target_matchers: [alertname="ErelongNoJobs"]
    equal: [cluster]

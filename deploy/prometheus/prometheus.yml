# Scrapes `erelong serve` or `erelong worker`, and alerts through Alertmanager, each at its default address:
#   prometheus --config.file=deploy/prometheus/prometheus.yml --web.listen-address=127.0.0.1:9090 \
#     --web.user-assets=streams/http/assets
global:
  scrape_interval: 30s
  evaluation_interval: 30s
  # Alerts link to the runbook at a scraped address. If their readers can't reach that, give one that they can:
  # external_labels:
  #   erelong_runbook: http://HOST:8642/runbook

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  - job_name: erelong # ErelongDown looks for a name that starts with this
    # With a read token:
    # authorization:
    #   credentials_file: /etc/erelong/read-token
    static_configs:
      - targets: ["127.0.0.1:8642"]
  # With Kafka, the --metrics-listen addresses. A job of their own lets ErelongDown tell when all workers have gone.
  # - job_name: erelong-connect
  #   static_configs:
  #     - targets: ["127.0.0.1:8643"]
  # - job_name: erelong-trainer
  #   static_configs:
  #     - targets: ["127.0.0.1:8644"]

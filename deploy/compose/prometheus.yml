global:
  scrape_interval: 15s
  evaluation_interval: 15s
  external_labels:
    # Prometheus's own copy, since a browser knows no host named `worker`.
    erelong_runbook: http://127.0.0.1:9090/user/runbook.html

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: erelong
    authorization: &token
      credentials_file: /run/secrets/read-token
    static_configs:
      - targets: ["worker:8642"]
  # These two are found by DNS, so that a stack that was started without one has no such target. The final dot
  # keeps a host of that name in the site's own domain from being sent the token.
  - job_name: erelong-connect
    authorization: *token
    dns_sd_configs:
      - {names: [connect.], type: A, port: 8643}
  - job_name: erelong-trainer
    authorization: *token
    dns_sd_configs:
      - {names: [trainer.], type: A, port: 8644}

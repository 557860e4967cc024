# Scrapes `erelong serve` or `erelong worker` at its default address:
#   prometheus --config.file=deploy/prometheus/prometheus.yml --web.listen-address=127.0.0.1:9090
global:
  scrape_interval: 30s

scrape_configs:
  - job_name: erelong
    static_configs:
      - targets: ["127.0.0.1:8642"]

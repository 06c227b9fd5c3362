# Scrapes Berth, and sends the samples to a server that accepts Prometheus remote write.
# Install this file as /etc/prometheus/prometheus.yml, and set the URL and the host's name.
global:
  scrape_interval: 30s
  external_labels:
    host: my-vm
scrape_configs:
  - job_name: berth
    static_configs:
      - targets: ["127.0.0.1:9477"]
remote_write:
  - url: https://metrics.example.com/api/v1/write
    queue_config:
      batch_send_deadline: 5s

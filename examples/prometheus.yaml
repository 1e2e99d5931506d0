# Scrapes the mesh of `make demo KEEP=1`. Envoy publishes its histograms every 5 s.
scrape_configs:
- job_name: mesh
  scrape_interval: 6s
  metrics_path: /stats/prometheus
  static_configs:
  - targets: [127.0.7.1:15090, 127.0.7.11:15090, 127.0.7.12:15090, 127.0.7.20:15090, 127.0.7.30:15090]

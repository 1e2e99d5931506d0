timeout: 60s

image: registry.example/reviews
# Each version gets a Deployment, a subset and its share of the requests.
versions:
- {name: v1, weight: 100}
timeout: 10s
# If there are any, only these service accounts may call.
callers: []

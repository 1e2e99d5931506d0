# catalog has one access log from a Telemetry, and one from a patch that also sets a field which Envoy has deprecated.
apiVersion: telemetry.istio.io/v1
kind: Telemetry
metadata: {name: logs, namespace: shop}
spec:
  selector: {matchLabels: {app: catalog}}
  accessLogging: [{providers: [{name: envoy}], filter: {expression: "request.host != 'quiet'"}}]
---
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata: {name: logs, namespace: shop}
spec:
  workloadSelector: {labels: {app: catalog}}
  configPatches:
  - applyTo: NETWORK_FILTER
    match: {context: SIDECAR_INBOUND, listener: {filterChain: {filter: {name: envoy.filters.network.tcp_proxy}}}}
    patch:
      operation: MERGE
      value:
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy
          flush_access_log_on_connected: true
          access_log:
          - name: patched
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
              log_format: {text_format_source: {inline_string: "patched %ACCESS_LOG_TYPE% %BYTES_RECEIVED%\n"}}

package agent

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	meshconfig "istio.io/api/mesh/v1alpha1"

	"telltale/internal/protocol/link"
	"telltale/internal/protocol/proxyconfig"
)

// injected reports whether an injector has given the agent its whole ProxyConfig.
func (a *agent) injected() bool { return a.env["PROXY_CONFIG"] != "" }

// localSettings reads the ProxyConfig that the agent was started with, and finds the control plane by it.
func (a *agent) localSettings() error {
	name, text := "$PROXY_CONFIG", a.env["PROXY_CONFIG"]
	if !a.injected() {
		name, text = "the annotation "+proxyconfig.Annotation, a.config.Annotations[proxyconfig.Annotation]
	}
	layer, err := proxyconfig.Parse(name, text)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if len(layer.Ignored) > 0 {
		a.log.Warn("these settings do not exist", "in", name, "names", layer.Ignored)
	}
	a.proxy = proxyconfig.Merge(proxyconfig.Defaults(), layer)
	// The default address is a name inside Kubernetes.
	address := proxyconfig.Merge(layer).GetDiscoveryAddress()
	if a.injected() {
		address = a.proxy.GetDiscoveryAddress()
	}
	return a.config.locate(address, a.proxy.GetControlPlaneAuthPolicy() != meshconfig.AuthenticationPolicy_NONE)
}

// remoteSettings asks the control plane for what an injector would have put in $PROXY_CONFIG.
func (a *agent) remoteSettings(ctx context.Context) error {
	node, err := newNode(a.config, a.proxy, a.env)
	if err != nil {
		return err
	}
	a.delay.set("the agent waits for its settings")
	tries := newAttempts(a.log, "cannot reach the control plane yet")
	for {
		var remote *meshconfig.ProxyConfig
		err := a.plane.callForConfig(ctx, func(ctx context.Context, conn *grpc.ClientConn) (err error) {
			ctx, cancel := context.WithTimeout(ctx, callTimeout)
			defer cancel()
			remote, err = link.Settings(ctx, conn, node)
			return err
		})
		switch {
		case err == nil:
			a.proxy = remote
			return nil
		case status.Code(err) == codes.Unimplemented: // another xDS server
			return nil
		case a.isPermanent(err):
			return fmt.Errorf("%s refused this workload: %s", a.config.controlPlaneAddr(), status.Convert(err).Message())
		case !a.waitToStart(ctx, tries, err):
			return ctx.Err()
		}
	}
}

// warnUnsupported names the settings that would shape Istio's bootstrap and do not shape ours.
func (a *agent) warnUnsupported() {
	tracing := a.proxy.GetTracing()
	collector := cmp.Or(tracing.GetZipkin().GetAddress(), tracing.GetDatadog().GetAddress())
	for _, setting := range []struct {
		name string
		set  bool
	}{
		{"this tracer (name a provider in a Telemetry resource instead)",
			tracing.GetLightstep() != nil || tracing.GetOpenCensusAgent() != nil || tracing.GetStackdriver() != nil},
		{"$(HOST_IP) in a tracer's address, with no HOST_IP set", a.env["HOST_IP"] == "" && strings.Contains(collector, "$(HOST_IP)")},
		{"a tracer whose address is not HOST:PORT", collector != "" && !proxyconfig.IsAddress(collector)},
		{"proxyBootstrapTemplatePath", a.proxy.GetProxyBootstrapTemplatePath() != ""},
		{"privateKeyProvider", a.proxy.GetPrivateKeyProvider() != nil},
		{"binaryPath (use --envoy)", a.proxy.GetBinaryPath() != "" && a.proxy.GetBinaryPath() != "/usr/local/bin/envoy"},
		{"sidecar.istio.io/statsHistogramBins", a.config.Annotations[statsAnnotation+"HistogramBins"] != ""},
		{"sidecar.istio.io/statsCompression", a.config.Annotations[statsAnnotation+"Compression"] != ""},
	} {
		if setting.set {
			a.log.Warn("this setting is not supported and has no effect", "setting", setting.name)
		}
	}
}

// proxyEnv is Envoy's environment: the ProxyConfig's variables, under the agent's own.
func (a *agent) proxyEnv() environment { return overlay(a.proxy.GetProxyMetadata(), a.env) }

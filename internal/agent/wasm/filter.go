package wasm

import (
	"cmp"
	"context"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	httprbac "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"
	httpwasm "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/wasm/v3"
	networkrbac "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/rbac/v3"
	networkwasm "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/wasm/v3"
	wasmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/wasm/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"telltale/internal/envoy/wasmconfig"
)

const defaultTimeout = 30 * time.Second

// filter is an extension config that runs a Wasm module.
type filter struct {
	name   string
	config wasmconfig.Filter
	// passAll does nothing in the filter's place: an RBAC filter with no rules.
	passAll proto.Message
}

// filterOf returns nil for any other resource, and for one that it cannot read, which Envoy will judge.
func filterOf(extension *corev3.TypedExtensionConfig) *filter {
	switch config := wasmconfig.Of(extension).(type) {
	case *httpwasm.Wasm:
		return &filter{extension.GetName(), config, &httprbac.RBAC{}}
	case *networkwasm.Wasm:
		return &filter{extension.GetName(), config, &networkrbac.RBAC{StatPrefix: "wasm_fail_open"}}
	}
	return nil
}

func (f *filter) failsOpen() bool {
	plugin := f.config.GetConfig()
	//nolint:staticcheck // EnvoyFilters still set fail_open.
	return plugin.GetFailurePolicy() == wasmv3.FailurePolicy_FAIL_OPEN || plugin.GetFailOpen()
}

// localize fetches a remote module and returns the resource that Envoy can load.
func (f *filter) localize(ctx context.Context, cache *Cache) (*anypb.Any, error) {
	config := proto.CloneOf(f.config)
	vm := config.GetConfig().GetVmConfig()
	variables := vm.GetEnvironmentVariables().GetKeyValues()
	if remote := vm.GetCode().GetRemote(); remote != nil {
		path, err := cache.Get(ctx, Source{
			URL: remote.GetHttpUri().GetUri(), SHA256: remote.GetSha256(),
			PullPolicy: variables[wasmconfig.PullPolicyVariable], PullSecret: variables[wasmconfig.PullSecretVariable],
			Revision: variables[wasmconfig.VersionVariable],
			Timeout:  cmp.Or(remote.GetHttpUri().GetTimeout().AsDuration(), defaultTimeout),
		})
		if err != nil {
			return nil, err
		}
		vm.Code = &corev3.AsyncDataSource{Specifier: &corev3.AsyncDataSource_Local{
			Local: &corev3.DataSource{Specifier: &corev3.DataSource_Filename{Filename: path}},
		}}
	}
	for _, key := range []string{wasmconfig.PullPolicyVariable, wasmconfig.PullSecretVariable, wasmconfig.VersionVariable} {
		delete(variables, key)
	}
	return f.resource(config)
}

// resource marshals deterministically, since Envoy restarts a module whose config bytes differ.
func (f *filter) resource(config proto.Message) (*anypb.Any, error) {
	stable := proto.MarshalOptions{Deterministic: true}
	extension, resource := &corev3.TypedExtensionConfig{Name: f.name, TypedConfig: &anypb.Any{}}, &anypb.Any{}
	if err := anypb.MarshalFrom(extension.TypedConfig, config, stable); err != nil {
		return nil, err
	}
	return resource, anypb.MarshalFrom(resource, extension, stable)
}

package extension

import (
	"cmp"
	"encoding/json"
	"net/url"
	"slices"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	httpwasmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/wasm/v3"
	netwasmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/wasm/v3"
	wasmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/wasm/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
	api "istio.io/api/extensions/v1alpha1"
	k8s "k8s.io/api/core/v1"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
	"telltale/internal/envoy/wasmconfig"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

const fetchTimeout = 30 * time.Second

// Compile returns the named ECDS resources. A proxy gets only those of plugins that select it.
func Compile(c *memo.Ctx, p *mesh.Proxy, names []string) compiled.Layers {
	if len(names) == 0 {
		return compiled.Layers{nil}
	}
	var resources []*compiled.Resource
	for _, plugin := range PluginsOf(c, p.Class).placed {
		if slices.Contains(names, ResourceName(plugin.object)) {
			resources = append(resources, configs.Get(c, configKey{plugin.object, p.Proven}))
		}
	}
	return compiled.Layers{compiled.NewSet(resources)}
}

type configKey struct {
	plugin finding.Ref
	proven bool // the proxy has proved who it is, and so may have the pull secret
}

var configs = memo.Define("extension.config", compileConfig, (*compiled.Resource).Equal)

func compileConfig(c *memo.Ctx, key configKey) *compiled.Resource {
	ref := key.plugin
	o := mesh.Object(c, ref)
	if o == nil {
		return nil
	}
	spec := resource.Spec[*api.WasmPlugin](o)
	plugin := &wasmv3.PluginConfig{
		Name:          ref.Namespace + "." + ref.Name,
		RootId:        spec.GetPluginName(),
		Configuration: configuration(spec),
		FailurePolicy: failurePolicies[spec.GetFailStrategy()],
		Vm: &wasmv3.PluginConfig_VmConfig{VmConfig: &wasmv3.VmConfig{
			Runtime:              "envoy.wasm.runtime.v8",
			Code:                 code(spec),
			EnvironmentVariables: environment(c, o, key.proven),
		}},
	}
	var filter proto.Message = &httpwasmv3.Wasm{Config: plugin}
	if spec.GetType() == api.PluginType_NETWORK {
		filter = &netwasmv3.Wasm{Config: plugin}
	}
	var marks compiled.Marks
	marks.Add("", ref.At("spec"))
	marks.Add("typed_config.config.configuration", ref.At("spec.pluginConfig"))
	marks.Add("typed_config.config.vm_config.code", ref.At("spec.url"))
	marks.Add("typed_config.config.vm_config.environment_variables", ref.At("spec.vmConfig"))
	return compiled.Seal(&corev3.TypedExtensionConfig{Name: ResourceName(ref), TypedConfig: compiled.Any(filter)}, marks)
}

var failurePolicies = map[api.FailStrategy]wasmv3.FailurePolicy{
	api.FailStrategy_FAIL_CLOSE:  wasmv3.FailurePolicy_FAIL_CLOSED,
	api.FailStrategy_FAIL_OPEN:   wasmv3.FailurePolicy_FAIL_OPEN,
	api.FailStrategy_FAIL_RELOAD: wasmv3.FailurePolicy_FAIL_RELOAD,
}

// configuration uses encoding/json, which sorts keys; protojson's spacing changes from build to build.
func configuration(spec *api.WasmPlugin) *anypb.Any {
	if len(spec.GetPluginConfig().GetFields()) == 0 {
		return &anypb.Any{}
	}
	text, _ := json.Marshal(spec.GetPluginConfig().AsMap()) // AsMap gives only values that JSON has
	return compiled.Any(wrapperspb.String(string(text)))
}

// code gives a remote module the placeholder cluster "_". The agent fetches it and hands Envoy a local file.
func code(spec *api.WasmPlugin) *corev3.AsyncDataSource {
	location := spec.GetUrl()
	if path, ok := strings.CutPrefix(location, "file://"); ok {
		file := &corev3.DataSource{Specifier: &corev3.DataSource_Filename{Filename: path}}
		return &corev3.AsyncDataSource{Specifier: &corev3.AsyncDataSource_Local{Local: file}}
	}
	if !strings.Contains(location, "://") {
		location = "oci://" + location
	}
	if parsed, err := url.Parse(location); err == nil {
		location = parsed.String()
	}
	return &corev3.AsyncDataSource{Specifier: &corev3.AsyncDataSource_Remote{Remote: &corev3.RemoteDataSource{
		Sha256: spec.GetSha256(),
		HttpUri: &corev3.HttpUri{Uri: location, Timeout: durationpb.New(fetchTimeout),
			HttpUpstreamType: &corev3.HttpUri_Cluster{Cluster: "_"}},
	}}}
}

func environment(c *memo.Ctx, o *resource.Object, proven bool) *wasmv3.EnvironmentVariables {
	spec := resource.Spec[*api.WasmPlugin](o)
	env := &wasmv3.EnvironmentVariables{KeyValues: map[string]string{wasmconfig.VersionVariable: cmp.Or(o.Revision, "0")}}
	if policy := spec.GetImagePullPolicy(); policy != api.PullPolicy_UNSPECIFIED_POLICY {
		env.KeyValues[wasmconfig.PullPolicyVariable] = policy.String()
	}
	if name := spec.GetImagePullSecret(); name != "" {
		env.KeyValues[wasmconfig.PullSecretVariable] = ""
		if proven {
			env.KeyValues[wasmconfig.PullSecretVariable] = pullSecret(c, o.Namespace, name)
		}
	}
	for _, v := range spec.GetVmConfig().GetEnv() {
		if v.GetValueFrom() == api.EnvValueSource_HOST {
			env.HostEnvKeys = append(env.HostEnvKeys, v.GetName())
		} else {
			env.KeyValues[v.GetName()] = v.GetValue()
		}
	}
	return env
}

// pullSecret returns a Docker config, or "". It reads only the plugin's own namespace, whatever the name says.
func pullSecret(c *memo.Ctx, namespace, name string) string {
	name = name[strings.LastIndex(name, "/")+1:]
	secret := resource.Spec[*k8s.Secret](mesh.Object(c, finding.Ref{Kind: resource.Secret, Namespace: namespace, Name: name}))
	if secret == nil || secret.Type != k8s.SecretTypeDockerConfigJson {
		return ""
	}
	return strings.ToValidUTF8(string(secret.Data[k8s.DockerConfigJsonKey]), "")
}

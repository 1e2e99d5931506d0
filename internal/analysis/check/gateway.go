package check

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"
	corev1 "k8s.io/api/core/v1"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// gatewayServers asks whether a connection can reach each server, and be answered.
func gatewayServers(p *pass) {
	for _, w := range gatewayWorkloads(p.c, p.o) {
		if assumed(w) {
			p.noGatewayProxy()
		}
		all := mesh.AllServers(p.c, mesh.EdgeOf(p.c, mesh.ProxyOf(p.c, w)))
		running := where(all, func(s *mesh.Server) bool { return s.Dropped == "" })
		for _, s := range where(all, func(s *mesh.Server) bool { return s.Origin.Object == p.o.Ref }) {
			if s.Dropped != "" {
				p.report(finding.GatewayServerDropped, s.Origin.At(".port.number"), "the gateway does not run this server: %s", s.Dropped).
					so("which of the two is dropped depends on the order of creation").see(s.Rival, "the other server").
					fix("use another port or host, or join the two servers").when(redirects(s) && s.Dropped == mesh.DuplicateTLSHost, finding.Info)
				continue
			}
			p.exposed(s, w)
			p.serverTLS(s)
			p.serverCredentials(s, w)
			p.sharedCertificate(s, running)
			p.redirectTarget(s, w, running)
		}
	}
}

func (p *pass) noGatewayProxy() {
	others := routers.Get(p.c, struct{}{})
	d := p.report(finding.SelectorMatchesNothing, p.o.At("spec.selector"), "no gateway proxy has the labels %s", pairs(mesh.Selector(p.o))).istio("IST0101").
		so("nothing listens for these servers").fix("use the labels of the gateway's pods").when(true, finding.Error)
	for _, w := range others[:min(len(others), 3)] {
		d.see(nameOf(w.Object), "this gateway has %s", pairs(writtenLabels(w)))
	}
	d.ifSure(len(others) > 0 && (seesWorkloads(p.c, rootNamespace(p.c)) || every(others, func(w *mesh.Workload) bool { return whole(p.c, w.Object.Namespace) })))
}

// writtenLabels leaves out what injection adds.
func writtenLabels(w *mesh.Workload) map[string]string {
	labels := map[string]string{}
	for key, value := range w.Labels.All() {
		if !strings.Contains(key, ".istio.io/") {
			labels[key] = value
		}
	}
	return labels
}

func (p *pass) exposed(s *mesh.Server, w *mesh.Workload) {
	targets, number := targetsOf(p.c, w), s.Spec.GetPort().GetNumber()
	if len(targets) == 0 || s.Spec.GetBind() != "" || slices.ContainsFunc(targets, func(t mesh.Target) bool { return t.TargetPort == s.Port }) {
		return
	}
	if spec := mesh.PodSpec(mesh.Object(p.c, w.Object)); spec != nil && spec.HostNetwork {
		return
	}
	p.report(finding.GatewayPortNotExposed, s.Origin.At(".port.number"), "no Service of %s has port %d", called(w), number).
		so("the proxy listens on it, but no connection arrives").see(targets[0].Port.Origin, "its ports are %s", some(each(targets, func(t mesh.Target) uint32 { return t.Port.Number }))).
		fix("add port %d to the gateway's Service", number)
}

// serverTLS asks whether a server's TLS settings can take effect together.
func (p *pass) serverTLS(s *mesh.Server) {
	tls, at := s.Spec.GetTls(), s.Origin.At(".tls")
	if len(credentialsOf(tls)) > 0 && s.UsesTLS() && tls.GetMode() == networking.ServerTLSSettings_PASSTHROUGH {
		p.report(finding.ServerTLSSetting, at.At(".credentialName"), "the mode is PASSTHROUGH, which is the default, so the gateway never uses this certificate").fix("set mode: SIMPLE, or remove it")
	}
	if most := tls.GetMaxProtocolVersion(); most != networking.ServerTLSSettings_TLS_AUTO && most < tls.GetMinProtocolVersion() {
		p.report(finding.ServerTLSSetting, at.At(".maxProtocolVersion"), "no version is at least %s and at most %s", tls.GetMinProtocolVersion(), most).
			so("every TLS handshake fails").fix("remove maxProtocolVersion").when(true, finding.Error)
	}
	for i, name := range tls.GetCipherSuites() {
		if strings.HasPrefix(name, "TLS_") {
			p.report(finding.ServerTLSSetting, at.At(".cipherSuites[%d]", i), "ciphers go by their OpenSSL names, and those of TLS 1.3 cannot be chosen, so %s is dropped", name).
				fix("write it like ECDHE-RSA-AES128-GCM-SHA256")
		}
	}
}

func credentialsOf(tls *networking.ServerTLSSettings) []string {
	return where(append([]string{tls.GetCredentialName()}, tls.GetCredentialNames()...), func(name string) bool { return name != "" })
}

func (p *pass) serverCredentials(s *mesh.Server, w *mesh.Workload) {
	tls := s.Spec.GetTls()
	if !s.Terminates() {
		return
	}
	mutual := tls.GetMode() == networking.ServerTLSSettings_MUTUAL || tls.GetMode() == networking.ServerTLSSettings_OPTIONAL_MUTUAL
	if len(credentialsOf(tls)) == 0 {
		p.mounted(finding.CredentialMissing, s.Origin.At(".tls.serverCertificate"), tls.GetServerCertificate(), w, "every TLS handshake fails")
	}
	for _, name := range credentialsOf(tls) {
		p.credential(credential{name, s.Origin.At(".tls.credentialName"), w, true, mutual && tls.GetCaCertCredentialName() == ""})
	}
	if names := credentialsOf(tls); len(names) == 1 {
		p.certifiedHosts(s, mesh.Object(p.c, finding.Ref{Kind: resource.Secret, Namespace: w.Object.Namespace, Name: names[0]}))
	}
}

// certifiedHosts asks whether a server's certificate is for its hosts.
func (p *pass) certifiedHosts(s *mesh.Server, secret *resource.Object) {
	if !holds(secret, "tls.crt") {
		return
	}
	block, _ := pem.Decode(resource.Spec[*corev1.Secret](secret).Data["tls.crt"])
	if block == nil {
		return
	}
	certificate, err := x509.ParseCertificate(block.Bytes)
	for i, host := range s.Hosts {
		if err == nil && len(certificate.DNSNames) > 0 && hostKey(host.Host) != anyWildcard && certificate.VerifyHostname(host.Host) != nil {
			p.report(finding.ServerTLSSetting, s.Origin.At(".hosts[%d]", i), "the certificate is for %s, and not for %s", some(certificate.DNSNames), host.Host).
				so("clients that verify it refuse the connection").see(nameOf(secret.Ref), "the Secret").fix("issue a certificate for the host").when(true, finding.Error)
		}
	}
}

// credential is a Secret that a proxy needs.
type credential struct {
	name        string
	at          finding.Origin
	user        *mesh.Workload
	keyPair, ca bool
}

func (p *pass) credential(need credential) {
	if strings.Contains(need.name, "://") {
		return
	}
	namespace := need.user.Object.Namespace
	find := func(name string) *resource.Object {
		return mesh.Object(p.c, finding.Ref{Kind: resource.Secret, Namespace: namespace, Name: name})
	}
	broken := func(format string, args ...any) *draft {
		return p.report(finding.CredentialMissing, need.at, format, args...).so("every TLS handshake fails")
	}
	if home, name, qualified := strings.Cut(need.name, "/"); qualified && home != namespace && !assumed(need.user) {
		broken("a proxy may read Secrets only in its own namespace, %s", namespace).fix("copy the Secret there, and write %s", name)
		return
	} else if qualified {
		need.name = name
	}
	secret, bundle := find(need.name), find(need.name+"-cacert")
	switch {
	case secret == nil && (need.keyPair || bundle == nil):
		if !slices.Contains(p.issued(namespace), need.name) {
			p.noSecret(need, broken("there is no Secret %s in namespace %s, where the proxy runs", need.name, namespace))
		}
	case need.keyPair && !holds(secret, "tls.crt", "tls.key") && !holds(secret, "cert", "key"):
		broken("%s has no certificate and key under the names that Istio reads", secret.Ref).istio("IST0161").
			see(nameOf(secret.Ref), "the Secret").fix("store them as tls.crt and tls.key")
	case need.ca && !holds(secret, "ca.crt") && !holds(secret, "cacert") && !holds(bundle, "ca.crt") && !holds(bundle, "cacert"):
		broken("%s has no CA with which to verify the peer", secret.Ref).istio("IST0161").
			see(nameOf(secret.Ref), "the Secret").fix("add ca.crt to it, or create the Secret %s-cacert", need.name)
	}
}

// noSecret is sure only on some sign of a slip, since Secrets are seldom kept in a repo.
func (p *pass) noSecret(need credential, d *draft) {
	namespace := need.user.Object.Namespace
	d.fix("create the Secret in namespace %s", namespace)
	sure := complete.Get(p.c, struct{}{})
	for _, other := range mesh.RefsOfKind(p.c, resource.Secret) {
		if other.Name == need.name {
			sure = true
			d.see(nameOf(other), "this one is in namespace %s", other.Namespace)
		} else if other.Namespace == namespace && nearest(need.name, []string{other.Name}) != "" {
			sure = true
			d.suggest(other.Name)
		} else if other.Namespace == namespace && need.keyPair && holds(mesh.Object(p.c, other), "tls.key") {
			sure = sure || whole(p.c, namespace) // this repo does keep its certificates
		}
	}
	d.ifSure((sure || slices.Contains(p.issued(p.o.Namespace), need.name)) && !assumed(need.user))
}

// issued names the Secrets that cert-manager will create in a namespace.
func (p *pass) issued(namespace string) []string {
	return each(mesh.InNamespace(p.c, "Certificate", namespace), func(o *resource.Object) string {
		var certificate struct{ Spec struct{ SecretName string } }
		if json.Unmarshal(o.JSON, &certificate) != nil {
			return ""
		}
		return certificate.Spec.SecretName
	})
}

func holds(o *resource.Object, keys ...string) bool {
	secret := resource.Spec[*corev1.Secret](o)
	return secret != nil && every(keys, func(key string) bool { _, ok := secret.Data[key]; return ok })
}

func (p *pass) sharedCertificate(s *mesh.Server, running []*mesh.Server) {
	name := s.Spec.GetTls().GetCredentialName()
	if name == "" || s.RouteName == "" || !s.Terminates() {
		return
	}
	for i, other := range running {
		sameHosts := slices.EqualFunc(s.Hosts, other.Hosts, func(a, b mesh.ServerHost) bool { return a.Host == b.Host })
		if other == s || other.Port != s.Port || other.Spec.GetBind() != s.Spec.GetBind() || other.RouteName == "" || other.Spec.GetTls().GetCredentialName() != name || sameHosts {
			continue
		}
		p.report(finding.SharedCertificate, s.Origin.At(".tls.credentialName"), "another server on port %d has the certificate %s for other hosts", s.Spec.GetPort().GetNumber(), name).
			so("a browser that has visited one host reuses the connection for the other, and gets 404").see(other.Origin.At(".hosts"), "the other server").
			fix("serve all of the certificate's hosts from one server").
			when(p.hasRoutes(s) && p.hasRoutes(other), finding.Error).when(i > slices.Index(running, s), finding.Info)
	}
}

func (p *pass) hasRoutes(s *mesh.Server) bool {
	return slices.ContainsFunc(mesh.GatewayBindings(p.c, s.Gateway(), s.Origin.Object.Namespace), func(b *mesh.Binding) bool {
		return len(s.Admit(b.Namespace, b.Hosts)) > 0
	})
}

// redirectTarget asks where the client of an httpsRedirect ends up.
func (p *pass) redirectTarget(s *mesh.Server, w *mesh.Workload, running []*mesh.Server) {
	if !redirects(s) {
		return
	}
	at := s.Origin.At(".tls.httpsRedirect")
	for _, t := range targetsOf(p.c, w) {
		if t.Port.Number == 443 && t.TargetPort == s.Port {
			p.report(finding.RedirectLoop, at, "port 443 leads to this plain-text server, which redirects to port 443").
				so("clients loop until they give up").see(t.Port.Origin, "the Service's port").fix("redirect on a port of its own")
		}
	}
	for _, host := range s.Hosts {
		if !slices.ContainsFunc(running, func(other *mesh.Server) bool {
			return other.Spec.GetPort().GetNumber() != s.Spec.GetPort().GetNumber() && !redirects(other) &&
				slices.ContainsFunc(other.Hosts, func(h mesh.ServerHost) bool { return mesh.HostsOverlap(h.Host, host.Host) })
		}) {
			p.report(finding.RedirectLoop, at, "%s is redirected to HTTPS, and no other server of the gateway has that host", host.Host).
				so("clients cannot connect there, or loop if a load balancer ends TLS and sends them back here").
				fix("add an HTTPS server for the host, or drop the redirect").ifSure(!assumed(w) && whole(p.c, p.o.Namespace))
		}
	}
}

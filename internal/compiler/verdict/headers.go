package verdict

import (
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	authzv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_authz/v3"
	"google.golang.org/protobuf/proto"

	"telltale/internal/envoy/compiled"
)

const useRewrite = "use a path or host rewrite of the route"

func isFixedHeader(name string) bool {
	return strings.HasPrefix(name, ":") || strings.EqualFold(name, "host")
}

func headerAddition(w *walk, h *corev3.HeaderValueOption) {
	if key := h.GetHeader().GetKey(); isFixedHeader(key) {
		w.reject("header.key", "the header %q cannot be set", key).fix(useRewrite)
	}
	w.atMostOne(option{"append_action", h.GetAppendAction() != 0}, option{"append", h.GetAppend() != nil})
}

func headerRemovals[M headerRemover](w *walk, m M) {
	w.removable("request_headers_to_remove", m.GetRequestHeadersToRemove())
	w.removable("response_headers_to_remove", m.GetResponseHeadersToRemove())
}

func (w *walk) removable(list string, names []string) {
	for i, name := range names {
		if isFixedHeader(name) {
			w.reject(compiled.Index(list, i), "the header %q cannot be removed", name).fix(useRewrite)
		}
	}
}

func authzHeaders(w *walk, r *authzv3.AuthorizationRequest) {
	for i, h := range r.GetHeadersToAdd() {
		if isFixedHeader(h.GetKey()) {
			w.reject(compiled.Index("headers_to_add", i), "the header %q cannot be set", h.GetKey())
		}
	}
}

func redirectHeaders(w *walk, p *routev3.InternalRedirectPolicy) {
	for i, name := range p.GetResponseHeadersToCopy() {
		if isFixedHeader(name) {
			w.reject(compiled.Index("response_headers_to_copy", i), "the header %q cannot be copied", name)
		}
	}
}

type headerRemover interface {
	proto.Message
	GetRequestHeadersToRemove() []string
	GetResponseHeadersToRemove() []string
}

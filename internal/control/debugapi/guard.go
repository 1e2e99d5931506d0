package debugapi

import (
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// openPaths show no config, and are served to anyone.
var openPaths = []string{"/ready", "/live", "/metrics"}

// Guard serves every other route only on loopback or to a caller with the token, which may be empty.
func Guard(token func() string, routes http.Handler) http.Handler {
	return http.NewCrossOriginProtection().Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		presented, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
		if _, password, ok := r.BasicAuth(); ok {
			presented = password
		}
		switch {
		case slices.Contains(openPaths, r.URL.Path):
		// The Host header keeps out a web page whose own name has been made to resolve to loopback.
		case IsLoopback(r.RemoteAddr) && IsLoopback(r.Host):
		case token() == "":
			http.Error(w, "this route is served on loopback only, unless serve has --debug-token-file", http.StatusForbidden)
			return
		case presented == "" || subtle.ConstantTimeCompare([]byte(presented), []byte(token())) != 1:
			w.Header().Set("WWW-Authenticate", `Basic realm="telltale"`)
			http.Error(w, "this route needs the token in serve's --debug-token-file", http.StatusUnauthorized)
			return
		}
		routes.ServeHTTP(w, r)
	}))
}

// IsLoopback takes a host with or without a port.
func IsLoopback(address string) bool {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		host = strings.Trim(address, "[]")
	}
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && ip.IsLoopback()
}

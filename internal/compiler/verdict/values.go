package verdict

import (
	"math"
	"net/netip"
	"strings"

	xdscore "github.com/cncf/xds/go/xds/core/v3"
	xdsmatcher "github.com/cncf/xds/go/xds/type/matcher/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	filelogv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/file/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"telltale/internal/base/finding"
)

const durationRule = "duration"

// valueRules hold for a type of value wherever it is used.
var valueRules = []*Rule{
	rule(durationRule, finding.EnvoyInvalidField, "A negative duration, or one of over 292 years",
		"Expected positive duration|Duration out-of-range", on(durationInRange)),
	rule("regex", finding.EnvoyInvalidRegex, "Bad RE2 syntax, or a program of over 32,768 instructions",
		"invalid |missing |no argument|bad repetition|program size|too large",
		on(func(w *walk, m *matcherv3.RegexMatcher) { w.regex(m.GetRegex(), m.GetGoogleRe2().GetMaxProgramSize()) }),
		on(func(w *walk, m *xdsmatcher.RegexMatcher) { w.regex(m.GetRegex(), nil) })),
	rule("regex-case", finding.EnvoyInvalidRegex, "`ignore_case` beside `safe_regex`",
		"ignore_case has no effect", on(regexCase)),
	rule("cidr", finding.EnvoyInvalidField, "An address range that does not start with an IP address",
		"malformed IP address|[Ii]nvalid (ip/mask|CIDR)", on(func(w *walk, r *corev3.CidrRange) { w.cidr(r.GetAddressPrefix()) }),
		on(func(w *walk, r *xdscore.CidrRange) { w.cidr(r.GetAddressPrefix()) })),
	rule("header-change", finding.EnvoyInvalidHeader, "Adding or removing `host` or a `:` header; `append` with `append_action`",
		"prefixed (or host headers|headers or Hosts) may not be|Both append and append_action",
		on(headerAddition), on(authzHeaders), on(redirectHeaders), on(headerRemovals[*routev3.RouteConfiguration]),
		on(headerRemovals[*routev3.VirtualHost]),
		on(headerRemovals[*routev3.Route]), on(headerRemovals[*routev3.WeightedCluster_ClusterWeight])),
	rule("file", finding.EnvoyMayReject, "Always unknown: a file to read, or a log file outside `/dev`",
		"Invalid path|unable to (open|read) file", on(dataSource), on(logFile)),
}

func durationInRange(w *walk, d *durationpb.Duration) {
	const maxSeconds = math.MaxInt64/1_000_000_000 - 1
	switch {
	case d.GetSeconds() < 0 || d.GetNanos() < 0:
		w.reject("", "the duration %s is negative", d.AsDuration()).fix("use a duration of 0s or more")
	case d.GetSeconds() > maxSeconds || d.GetNanos() > 999_999_999:
		w.reject("", "the duration of %d seconds is too long", d.GetSeconds()).fix("use a shorter one; 0s turns most timeouts off")
	}
}

func millis(d *durationpb.Duration) int64 { return d.AsDuration().Milliseconds() }

// parseIP takes a zone, as Envoy does.
func parseIP(s string) (netip.Addr, bool) {
	ip, err := netip.ParseAddr(s)
	return ip, err == nil
}

// inline returns the content of a data source, if the config holds it.
func inline(d *corev3.DataSource) (string, bool) {
	switch s := d.GetSpecifier().(type) {
	case *corev3.DataSource_InlineString:
		return s.InlineString, true
	case *corev3.DataSource_InlineBytes:
		return string(s.InlineBytes), true
	}
	return "", false
}

func dataSource(w *walk, d *corev3.DataSource) {
	if name := d.GetFilename(); name != "" {
		w.file("filename", name)
	}
}

func (w *walk) file(field, name string) {
	w.mayReject(field, "Envoy reads %s when it gets this config, and refuses the config if it cannot", name).
		fix("make sure that the file is in the proxy's container")
}

func logFile(w *walk, log *filelogv3.FileAccessLog) {
	if path := log.GetPath(); path != "" && !strings.HasPrefix(path, "/dev/") {
		w.mayReject("path", "Envoy opens %s when it gets this config, and refuses the config if it cannot", path).
			fix("make sure that the proxy can write there, or log to /dev/stdout")
	}
}

func (w *walk) cidr(address string) {
	if _, ok := parseIP(address); !ok && address != "" {
		w.reject("address_prefix", "%q is not an IP address", address).fix("write the address alone, and the length in prefix_len")
	}
}

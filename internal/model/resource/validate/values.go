package validate

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/netip"
	"regexp/syntax"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"telltale/internal/base/hostname"
)

const labelFix = "use up to 63 letters, digits and dashes, with no dash at either end"

func alphanumeric(r rune) bool {
	return r >= '0' && r <= '9' || r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z'
}

func onlyOf(s, punctuation string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return !alphanumeric(r) && !strings.ContainsRune(punctuation, r) })
}

// isWord reports whether s has only letters, digits and, inside, the punctuation given.
func isWord(s, punctuation string) bool {
	return s != "" && alphanumeric(rune(s[0])) && alphanumeric(rune(s[len(s)-1])) && onlyOf(s, punctuation)
}

// isLabel reports whether s is one part of a DNS name. Istio allows capitals.
func isLabel(s string) bool { return len(s) <= 63 && isWord(s, "-") }

func label(f field, s string) {
	if !isLabel(s) {
		cannotBe(f, s, labelFix)
	}
}

func ip(f field, s string) {
	if !hostname.IsIP(s) {
		cannotBe(f, s, "use an IP address")
	}
}

func ipOrRange(f field, s string) {
	if _, err := netip.ParsePrefix(s); err != nil && !hostname.IsIP(s) {
		cannotBe(f, s, "use an IP address, or a range such as 10.0.0.0/8")
	}
}

func isSocket(s string) bool { return strings.HasPrefix(s, "unix://") }

func socket(f field, s string) {
	path := strings.TrimPrefix(s, "unix://")
	if !strings.HasPrefix(path, "@") && (!strings.HasPrefix(path, "/") || strings.HasSuffix(path, "/")) {
		cannotBe(f, s, "write unix:///path/to/socket or unix://@name")
	}
}

// hostFault says how to mend a DNS name, or returns "" if it is fine.
func hostFault(host string, wildcard bool) string {
	parts := strings.Split(strings.TrimSuffix(host, "."), ".")
	switch last := parts[len(parts)-1]; {
	case host == "" || len(host) > 255:
		return "use a DNS name of 1 to 255 characters"
	case hostname.IsIP(host):
		return "use a DNS name; a ServiceEntry can give an address one"
	case strings.ContainsAny(host, ":/"):
		return "write the name alone, with no scheme, port or path"
	case len(parts) > 1 && strings.HasSuffix(host, last) && strings.Trim(last, "0123456789") == "":
		return "the last part of a DNS name cannot be a number"
	}
	if rest, starred := strings.CutPrefix(parts[0], "*"); starred && wildcard {
		parts[0] = "x" + rest
	}
	switch bad := slices.IndexFunc(parts, func(part string) bool { return !isLabel(part) }); {
	case bad < 0:
		return ""
	case !strings.Contains(parts[bad], "*"):
		return "between the dots, " + labelFix
	case wildcard:
		return "a wildcard can only come first, as in *.example.com"
	}
	return "name one host, with no wildcard"
}

func exactHost(f field, host string) {
	if fault := hostFault(host, false); fault != "" {
		cannotBe(f, host, fault)
	}
}

func wildcardHost(f field, host string) {
	if fault := hostFault(host, true); fault != "" {
		cannotBe(f, host, fault)
	}
}

func hostOrIP(f field, host string) {
	if !hostname.IsIP(host) {
		exactHost(f, host)
	}
}

func port[T int32 | uint32 | int](f field, number T) {
	if number < 1 || number > 65535 {
		cannotBe(f, number, "use a port from 1 to 65535")
	}
}

func optionalPort[T int32 | uint32](f field, number T) {
	if number != 0 {
		port(f, number)
	}
}

var protocols = strings.Fields("HTTP HTTPS HTTP2 HTTP_PROXY GRPC GRPC-WEB TCP TLS UDP MONGO MYSQL REDIS")

func protocol(f field, name string) {
	if !slices.Contains(protocols, strings.ToUpper(name)) {
		cannotBe(f, name, "use one of "+strings.Join(protocols, ", "))
	}
}

func isHTTP(protocol string) bool {
	return slices.Contains([]string{"HTTP", "HTTP2", "HTTP_PROXY", "GRPC", "GRPC-WEB"}, strings.ToUpper(protocol))
}

func isTLS(protocol string) bool {
	return strings.EqualFold(protocol, "HTTPS") || strings.EqualFold(protocol, "TLS")
}

func oneOf[T ~string](f field, value T, allowed ...string) {
	if !slices.Contains(allowed, string(value)) {
		cannotBe(f, string(value), "use one of "+strings.Join(allowed, ", "))
	}
}

func percent[T int32 | uint32 | float64](f field, value T) {
	if value < 0 || value > 100 {
		cannotBe(f, value, "use a percentage from 0 to 100")
	}
}

func notNegative(f field, value int32) {
	if value < 0 {
		cannotBe(f, value, "use 0 or more")
	}
}

func duration(f field, d *durationpb.Duration) {
	if value := d.AsDuration(); d != nil && (value < time.Millisecond || value%time.Millisecond != 0) {
		cannotBe(f, value, "use a whole number of milliseconds, 1ms or more")
	}
}

// durationOrOff is for timeouts that 0s turns off.
func durationOrOff(f field, d *durationpb.Duration) {
	if d.AsDuration() != 0 {
		duration(f, d)
	}
}

func regex(f field, pattern string) {
	if _, err := syntax.Parse(pattern, syntax.Perl); err != nil {
		cause := err.Error()
		if detail, ok := errors.AsType[*syntax.Error](err); ok {
			cause = fmt.Sprintf("%s in %q", detail.Code, detail.Expr)
		}
		f.refuse(f.name()+" is not a regular expression: "+cause,
			"use RE2 syntax, which has no lookaround or backreferences; .* matches anything")
	}
}

func sorted[V any](m map[string]V) iter.Seq2[string, V] {
	return func(yield func(string, V) bool) {
		if len(m) == 0 {
			return
		}
		for _, key := range slices.Sorted(maps.Keys(m)) {
			if !yield(key, m[key]) {
				return
			}
		}
	}
}

func labelKey(f field, key string) {
	prefix, name, qualified := strings.Cut(key, "/")
	if !qualified {
		name = key
	}
	validName := len(name) <= 63 && isWord(name, "-_.")
	validPrefix := !qualified || len(prefix) <= 253 && isWord(prefix, "-.")
	if !validName || !validPrefix {
		f.key(key).refuse(fmt.Sprintf("%q cannot be a key in %s", key, f.name()),
			"use letters, digits, '-', '_' and '.', after an optional prefix such as example.com/")
	}
}

func labels(f field, set map[string]string) {
	for key, value := range sorted(set) {
		labelKey(f, key)
		if value != "" && !isWord(value, "-_.") {
			f.key(key).refuse(fmt.Sprintf("label %s cannot have the value %q", key, value),
				"use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end")
		}
	}
}

// selector checks what the CRD of a networking kind leaves out: the keys.
func selector(f field, set map[string]string) {
	for key := range sorted(set) {
		if key == "" || strings.Contains(key, "*") {
			f.at("workloadSelector.labels").key(key).refuse(fmt.Sprintf("a selector cannot have the key %q", key), "write the label's name in full")
		}
	}
}

func exportTo(f field, to []string, namespace string, mayBeNone bool) {
	seen := once[string]{}
	each(f, "exportTo", to, func(f field, target string) {
		switch {
		case target == ".":
			target = namespace
		case target == "~" && !mayBeNone:
			cannotBe(f, target, "only a ServiceEntry can be exported to nobody; use . for this namespace alone")
		case target == "*" || target == "~":
			if len(to) > 1 {
				f.refuse(fmt.Sprintf("exportTo cannot have %q beside other entries", target), "keep either it or the others")
			}
		case !isLabel(target):
			cannotBe(f, target, `use a namespace, "." or "*"`)
		}
		seen.check(f, target)
	})
}

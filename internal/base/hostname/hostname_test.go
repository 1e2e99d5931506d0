package hostname

import (
	"slices"
	"testing"
)

func TestQualifyCompletesOnlyShortNames(t *testing.T) {
	for written, want := range map[string]string{
		"cart": "cart.shop.svc.corp.test", "cart.shop": "cart.shop", "*": "*", "": "", "10.0.0.1": "10.0.0.1", "fd00::1": "fd00::1",
	} {
		if got := Qualify(written, "shop", "corp.test"); got != want {
			t.Errorf("Qualify(%q) = %q, want %q", written, got, want)
		}
	}
	if name, namespace, ok := SplitService("cart.shop.svc.corp.test", "corp.test"); name != "cart" || namespace != "shop" || !ok {
		t.Errorf("SplitService gave %q, %q, %v", name, namespace, ok)
	}
	if _, _, ok := SplitService("cart.shop.svc.cluster.local", "corp.test"); ok {
		t.Error("SplitService took a host of another domain")
	}
}

// Each host is listed with all of the hosts that cover it.
var coveredBy = map[string][]string{
	"*":           {"*"},
	"*.com":       {"*", "*.com"},
	"*.a.com":     {"*", "*.com", "*.a.com"},
	"*-api.a.com": {"*", "*.com", "*.a.com", "*-api.a.com"},
	"a.com":       {"*", "*.com", "a.com"},
	"x-api.a.com": {"*", "*.com", "*.a.com", "*-api.a.com", "x-api.a.com"},
	"b.org":       {"*", "b.org"},
}

func TestCoversCoveringAndIndexAgree(t *testing.T) {
	var hosts []string
	var index Index
	for host := range coveredBy {
		index.Add(host, len(hosts))
		hosts = append(hosts, host)
	}
	for inner, covering := range coveredBy {
		listed := slices.Collect(Covering(inner))
		if !slices.IsSortedFunc(listed, CompareSpecificity) {
			t.Errorf("Covering(%q) is not most specific first: %q", inner, listed)
		}
		for i, outer := range hosts {
			want := slices.Contains(covering, outer)
			if Covers(outer, inner) != want || slices.Contains(listed, outer) != want {
				t.Errorf("whether %q covers %q: Covers or Covering does not say %v", outer, inner, want)
			}
			want = want || slices.Contains(coveredBy[outer], inner)
			if Overlap(outer, inner) != want || slices.Contains(index.Overlapping(inner), i) != want {
				t.Errorf("whether %q overlaps %q: Overlap or Index does not say %v", outer, inner, want)
			}
		}
	}
}

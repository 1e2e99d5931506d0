package check

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"telltale/internal/analysis/check/words"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/resource"
)

// Suppression hides the findings of one code, or of all, on the objects that a pattern matches.
type Suppression struct {
	code     string
	resource string
}

// ParseSuppression reads CODE or CODE=RESOURCE. The code is ours, istioctl's or *. The
// resource is "KIND NAMESPACE/NAME" or istioctl's "KIND NAME.NAMESPACE", in which * is a wildcard.
func ParseSuppression(text string) (Suppression, error) {
	code, pattern, _ := strings.Cut(text, "=")
	s := Suppression{strings.TrimSpace(code), strings.TrimSpace(pattern)}
	if _, known := finding.Lookup(finding.Code(s.code)); !known && s.code != "*" && !strings.HasPrefix(s.code, "IST") {
		return s, UnknownCode(s.code)
	}
	if _, err := path.Match(s.resource, ""); err != nil || s.resource != "" && s.resource != "*" && !strings.Contains(s.resource, " ") {
		return s, fmt.Errorf("%q is not a resource; write it like %q", s.resource, "VirtualService shop/*")
	}
	return s, nil
}

// UnknownCode is the error for a code that the catalogue lacks.
func UnknownCode(code string) error {
	codes := lists.Map(finding.Catalogue(), func(e finding.Entry) string { return string(e.Code) })
	if meant := words.Nearest(code, codes); meant != "" {
		return fmt.Errorf("there is no code %q; did you mean %q?", code, meant)
	}
	return fmt.Errorf("there is no code %q; `telltale explain` lists them", code)
}

func (s Suppression) hides(f finding.Finding) bool {
	if s.code != "*" && s.code != string(f.Code) && (s.code != f.IstioCode || s.code == "") {
		return false
	}
	o := f.Object
	return s.resource == "" || slices.ContainsFunc([]string{o.String(), o.Kind + " " + o.Name + "." + o.Namespace}, func(name string) bool {
		matched, _ := path.Match(s.resource, name) // ParseSuppression has tried the pattern
		return matched
	})
}

// Suppress drops the findings that a suppression, or their own object's annotation, hides.
func Suppress(findings []finding.Finding, suppressions []Suppression, lookup func(finding.Ref) *resource.Object) []finding.Finding {
	return lists.Filter(findings, func(f finding.Finding) bool {
		all := slices.Clip(suppressions)
		if o := lookup(f.Object); o != nil && o.Annotations[resource.SuppressAnnotation] != "" {
			for code := range strings.SplitSeq(o.Annotations[resource.SuppressAnnotation], ",") {
				all = append(all, Suppression{code: strings.TrimSpace(code)})
			}
		}
		return !slices.ContainsFunc(all, func(s Suppression) bool { return s.hides(f) })
	})
}

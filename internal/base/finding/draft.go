package finding

import "fmt"

// Draft is a finding that its rule may still add to. Each method returns the draft, so that calls can be chained.
type Draft struct{ Finding }

// Draftf starts a finding with the catalogue's severity and Istio code.
func Draftf(code Code, at Origin, format string, args ...any) *Draft {
	return &Draft{New(code, at, fmt.Sprintf(format, args...), "")}
}

// Note adds a consequence, such as what happens to requests.
func (d *Draft) Note(format string, args ...any) *Draft {
	d.Notes = append(d.Notes, fmt.Sprintf(format, args...))
	return d
}

// See points at another place that has a part in the problem. It does nothing if at names no object.
func (d *Draft) See(at Origin, format string, args ...any) *Draft {
	if at.Object.Name != "" && at != d.Origin {
		d.Related = append(d.Related, Related{Origin: at, Message: fmt.Sprintf(format, args...)})
	}
	return d
}

// Help sets the fix.
func (d *Draft) Help(format string, args ...any) *Draft {
	d.Fix = fmt.Sprintf(format, args...)
	return d
}

// Suggest puts a likely spelling before the fix. It does nothing if name is empty.
func (d *Draft) Suggest(name string) *Draft {
	if name != "" {
		d.Fix = fmt.Sprintf("did you mean %q? Otherwise %s", name, d.Fix)
	}
	return d
}

// Istio sets the code under which istioctl reports the same problem; "" says that it has none.
func (d *Draft) Istio(code string) *Draft {
	d.IstioCode = code
	return d
}

// OfVariant says which of its code's variants the finding is.
func (d *Draft) OfVariant(v Variant) *Draft {
	d.Variant = v
	return d
}

// As sets the severity.
func (d *Draft) As(severity Severity) *Draft { return d.AsIf(severity, true) }

// AsIf sets the severity if the condition holds.
func (d *Draft) AsIf(severity Severity, condition bool) *Draft {
	if condition {
		d.Severity = severity
	}
	return d
}

// IfSure lowers the finding to info, and says why, if objects outside the input could make it untrue.
func (d *Draft) IfSure(sure bool) *Draft {
	if !sure && d.Severity != Info {
		d.As(Info).Note("not certain: what is missing may be defined outside this input")
	}
	return d
}

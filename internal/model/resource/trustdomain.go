package resource

import "telltale/internal/base/finding"

// TrustDomainHistory is the kind of the one object in which a server says what trust domains it has signed with.
// Its Spec is a *TrustDomains.
const TrustDomainHistory = "TrustDomainHistory"

// TrustDomainHistoryRef names that object.
var TrustDomainHistoryRef = finding.Ref{Kind: TrustDomainHistory, Name: "mesh"}

// TrustDomains are those that a mesh has had.
type TrustDomains struct {
	InUse   []string // certificates that have not expired may carry these
	Retired []string // all certificates that carry these have expired
}

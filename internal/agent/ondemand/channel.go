package ondemand

import (
	"slices"
	"strconv"

	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
)

// rejection is the error in a NACK. It is nil for an ACK.
type rejection = *statuspb.Status

// channel is what the loader has sent Envoy of one type, and owes the control plane.
type channel struct {
	loader     *Loader
	url        string
	open       bool   // Envoy has asked for the type
	unanswered int    // responses to Envoy
	version    string // of the control plane's last response
	debts      []debt
}

// flight is a response that Envoy has yet to answer.
type flight struct {
	channel  *channel
	answered func(rejection)
}

// debt is a response that the control plane has had no answer to.
type debt struct {
	nonce     string
	revisions []*revision
}

// revision is a version of a resource, as the control plane named it.
type revision struct {
	version   string
	confirmed bool // it has been ACKed, and Envoy has not rejected it since
}

// unconfirmed is no version of the control plane's, so that after a reconnect it sends the resource again.
const unconfirmed = "unconfirmed"

func (r *revision) claim() string {
	if r.confirmed {
		return r.version
	}
	return unconfirmed
}

func (c *channel) base() *channel { return c }

// send gives Envoy a response, and calls answered when Envoy has taken or rejected it.
func (c *channel) send(r response, answered func(rejection)) {
	l := c.loader
	l.nonce++
	r.url, r.nonce = c.url, strconv.FormatUint(l.nonce, 10)
	if r.version == "" {
		r.version = c.version
	}
	c.unanswered++
	l.flights[r.nonce] = &flight{c, answered}
	raw, marshalled := &emptypb.Empty{}, r.marshal()
	raw.ProtoReflect().SetUnknown(marshalled)
	_ = l.envoy.SendMsg(raw) // a broken stream also fails the next receive
	l.tidyAfter(marshalled)
}

// owe notes a response of the control plane's, and the revisions that its ACK will confirm.
func (c *channel) owe(r *response, revisions []*revision) {
	c.version, c.debts = r.version, append(c.debts, debt{r.nonce, revisions})
}

// acknowledge ACKs the oldest debts. Envoy has all that it needs of them, and a first call would find the rest.
func (c *channel) acknowledge(count int) {
	for _, d := range c.debts[:count] {
		for _, r := range d.revisions {
			r.confirmed = true
		}
		c.loader.upstream.send(&request{TypeUrl: c.url, ResponseNonce: d.nonce})
	}
	c.debts = slices.Delete(c.debts, 0, count)
}

// reject NACKs the response with that nonce, and reports whether it still lacked an answer.
func (c *channel) reject(nonce string, why rejection) bool {
	i := slices.IndexFunc(c.debts, func(d debt) bool { return d.nonce == nonce })
	if i < 0 {
		return false
	}
	c.acknowledge(i)
	c.debts = slices.Delete(c.debts, 0, 1)
	c.loader.upstream.send(&request{TypeUrl: c.url, ResponseNonce: nonce, ErrorDetail: why})
	return true
}

// rejectLate reports a resource that Envoy rejected after its ACK had gone out. xDS cannot take an ACK back,
// so the resource is asked for again. It then goes straight to Envoy, whose NACK has a response to belong to.
func (c *channel) rejectLate(name string, r *revision, why rejection) {
	c.loader.log.Warn("Envoy rejected config on loading it", "resource", name, "reason", why.GetMessage())
	r.confirmed = false
	c.loader.upstream.send(&request{TypeUrl: c.url, ResourceNamesSubscribe: []string{name}})
}

package probe

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
)

// As the kubelet's.
const (
	maxRequests = 10       // of one probe, counting its redirects
	bodyRead    = 10 << 10 // bytes of an answer that must come in time
)

// StatusError is an HTTP answer that fails a probe.
type StatusError struct {
	Code   int
	Status string
}

func (e *StatusError) Error() string { return "the application answered " + e.Status }

// Get sends an HTTP probe's request, and follows redirects that stay on its host. The caller closes the body.
func (p Prober) Get(ctx context.Context, probe Probe) (*http.Response, error) {
	get := probe.GetHttpGet()
	target, err := url.Parse(get.GetPath())
	if err != nil { // such as a lone %, which is then meant as it stands
		target = &url.URL{Path: get.GetPath()}
	}
	target.Scheme, target.Host = strings.ToLower(cmp.Or(get.GetScheme(), "http")), p.address(get.GetHost(), get.GetPort())
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, err
	}
	for _, header := range get.GetHttpHeaders() {
		request.Header.Add(header.GetName(), header.GetValue())
	}
	if request.Header.Get("Accept") == "" { // an empty value is how a probe turns the header off
		request.Header.Del("Accept")
	}
	request.Host = cmp.Or(request.Header.Get("Host"), request.Host)
	return (&http.Client{Transport: p.transport(probe), CheckRedirect: stayOnHost}).Do(request)
}

func (p Prober) transport(probe Probe) *http.Transport {
	protocols := &http.Protocols{}
	protocols.SetHTTP1(!probe.H2C)
	protocols.SetHTTP2(true) // over TLS, if the application offers it
	protocols.SetUnencryptedHTTP2(probe.H2C)
	return &http.Transport{
		DisableKeepAlives: true, DisableCompression: true, Protocols: protocols, TLSClientConfig: unverifiedTLS(),
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) { return p.dial(ctx, address) },
	}
}

func unverifiedTLS() *tls.Config {
	return &tls.Config{InsecureSkipVerify: true} //nolint:gosec // as the kubelet: it asks for health, not identity
}

// stayOnHost makes a redirect to another host the last answer, which passes a probe.
func stayOnHost(next *http.Request, earlier []*http.Request) error {
	switch {
	case next.URL.Hostname() != earlier[0].URL.Hostname():
		return http.ErrUseLastResponse
	case len(earlier) >= maxRequests:
		return errors.New("the application redirects without end")
	}
	return nil
}

func (p Prober) http(ctx context.Context, probe Probe) error {
	response, err := p.Get(ctx, probe)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode < http.StatusOK || response.StatusCode >= http.StatusBadRequest {
		return &StatusError{response.StatusCode, response.Status}
	}
	_, err = io.Copy(io.Discard, io.LimitReader(response.Body, bodyRead))
	return err
}

package cluster

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"telltale/test/testbed"
	"telltale/test/testbed/echo"
)

const (
	callTimeout = 10 * time.Second
	clusterDNS  = "10.96.0.10:53"
)

// taskCall is a line's call. It is made from the network of a pod, so it is captured as the application's would be.
type taskCall struct {
	network                           *testbed.Network
	namespace, url, method            string
	via, httpProxy, proxyProtocolFrom string
	headers                           []string
	tls                               *tls.Config
	timed, h2c                        bool
}

// call returns a text for each outcome.
func (r *taskRun) call(s *side, args []string) []string {
	args = slices.Clone(args)
	for i := range args {
		args[i] = r.expand(s, args[i])
	}
	c := taskCall{namespace: s.namespace(), url: args[1], tls: &tls.Config{RootCAs: r.servers.roots}}
	if args[0] != "outside" {
		c.network = s.pods[args[0]].network
	}
	flags := flag.NewFlagSet("call", flag.PanicOnError)
	flags.StringVar(&c.method, "X", http.MethodGet, "")
	flags.StringVar(&c.via, "via", "", "")
	flags.StringVar(&c.httpProxy, "http-proxy", "", "")
	flags.StringVar(&c.proxyProtocolFrom, "proxy-protocol", "", "")
	flags.BoolVar(&c.timed, "timed", false, "")
	flags.BoolVar(&c.h2c, "h2c", false, "")
	flags.Func("H", "", func(header string) error {
		c.headers = append(c.headers, header)
		return nil
	})
	flags.BoolFunc("cert", "", func(string) error {
		c.tls.Certificates = []tls.Certificate{r.servers.client}
		return nil
	})
	flags.BoolFunc("tls12", "", func(string) error {
		c.tls.MaxVersion = tls.VersionTLS12
		return nil
	})
	times, workers := flags.Int("n", 1, ""), flags.Int("c", 1, "")
	_ = flags.Parse(args[2:]) // it panics on an error

	outcomes := make([]string, *times)
	var running sync.WaitGroup
	for worker := range *workers {
		running.Go(func() {
			for i := worker; i < *times; i += *workers {
				outcomes[i] = c.once()
			}
		})
	}
	running.Wait()
	return outcomes
}

func (c taskCall) once() string {
	send, began := c.sendHTTP, time.Now()
	if strings.HasPrefix(c.url, "tcp://") {
		send = c.sendTCP
	}
	outcome, err := send()
	var timeout net.Error
	var lookup *net.DNSError
	var distrust *tls.CertificateVerificationError
	switch {
	case errors.As(err, &lookup):
		outcome = "no such host\n"
	case errors.As(err, &distrust):
		outcome = distrust.Error() + "\n"
	case errors.As(err, &timeout) && timeout.Timeout():
		outcome = "no answer\n"
	case err != nil:
		outcome = "cut off\n" // whether by a reset, an end or a TLS alert is a matter of timing
	}
	if c.timed {
		outcome += fmt.Sprintf("took %s\n", time.Since(began).Truncate(time.Second))
	}
	return outcome
}

func (c taskCall) sendTCP() (string, error) {
	conn, err := c.dial(context.Background(), "tcp", strings.TrimPrefix(c.url, "tcp://"))
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	if _, err = fmt.Fprintln(conn, "hello"); err != nil {
		return "", err
	}
	return bufio.NewReader(conn).ReadString('\n')
}

func (c taskCall) sendHTTP() (string, error) {
	var outcome strings.Builder
	transport := &http.Transport{DialContext: c.dial, TLSClientConfig: c.tls.Clone(), DisableCompression: true}
	defer transport.CloseIdleConnections()
	transport.TLSClientConfig.VerifyConnection = func(state tls.ConnectionState) error {
		fmt.Fprintf(&outcome, "certificate %s\n", state.PeerCertificates[0].Subject.CommonName)
		return nil
	}
	if c.httpProxy != "" {
		transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: c.httpProxy})
	}
	if c.h2c {
		transport.Protocols = &http.Protocols{}
		transport.Protocols.SetUnencryptedHTTP2(true)
	}
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	reply, err := echo.Send(&http.Client{Transport: transport, CheckRedirect: stay}, c.method, c.url, c.headers...)
	if err != nil {
		return "", err
	}
	fmt.Fprintf(&outcome, "status %d\n", reply.Status)
	if e := reply.Echo; e.Workload != "" {
		fmt.Fprintf(&outcome, "from %s\n> %s %s %s\n> host: %s\n%s", e.Workload, e.Method, e.URI, e.Protocol, e.Host, headerLines(">", e.Header))
	} else {
		fmt.Fprintf(&outcome, "body %s\n", strings.TrimSpace(reply.Body))
	}
	return outcome.String() + headerLines("<", reply.Header), nil
}

func headerLines(mark string, header http.Header) (lines string) {
	for _, name := range slices.Sorted(maps.Keys(header)) {
		lines += fmt.Sprintf("%s %s: %s\n", mark, strings.ToLower(name), strings.Join(header[name], ","))
	}
	return lines
}

func (c taskCall) dial(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	if host, err = c.resolve(ctx, cmp.Or(c.via, host)); err != nil {
		return nil, err
	}
	conn, err := c.network.DialContext(ctx, network, net.JoinHostPort(host, port))
	if err != nil {
		return nil, err
	}
	if c.proxyProtocolFrom != "" {
		_, err = fmt.Fprintf(conn, "PROXY TCP4 %s %s 40000 %s\r\n", c.proxyProtocolFrom, host, port)
	}
	return conn, errors.Join(err, conn.SetDeadline(time.Now().Add(callTimeout)))
}

// resolve asks as a pod of the side's main namespace does.
func (c taskCall) resolve(ctx context.Context, host string) (address string, err error) {
	if net.ParseIP(host) != nil {
		return host, nil
	}
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return c.network.DialContext(ctx, network, clusterDNS)
	}}
	for _, suffix := range []string{"." + c.namespace + ".svc.cluster.local.", ".svc.cluster.local.", "."} {
		var found []net.IP
		if found, err = resolver.LookupIP(ctx, "ip4", host+suffix); err == nil {
			return found[0].String(), nil
		}
	}
	return "", err
}

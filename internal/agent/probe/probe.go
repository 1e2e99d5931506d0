// Package probe checks an application's health as the kubelet does: by HTTP, TCP, gRPC or a command.
//
// It serves both a WorkloadGroup's readiness probe and a pod's own probes, which
// the kubelet cannot send through mutual TLS. It uses no proxy.
package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	networking "istio.io/api/networking/v1alpha3"
)

// Prober probes one application.
type Prober struct {
	// Host is the application's address, for probes that name none.
	Host string
	// Source, if valid, is the address to dial Host from, so that traffic capture lets the probe by.
	Source netip.Addr
}

// Once runs a probe, and returns nil if it passes.
func (p Prober) Once(ctx context.Context, probe Probe) error {
	ctx, cancel := context.WithTimeout(ctx, seconds(probe.GetTimeoutSeconds(), 1))
	defer cancel()
	switch {
	case probe.GetHttpGet() != nil:
		return p.http(ctx, probe)
	case probe.GetTcpSocket() != nil:
		conn, err := p.dial(ctx, p.address(probe.GetTcpSocket().GetHost(), probe.GetTcpSocket().GetPort()))
		if err != nil {
			return err
		}
		return conn.Close()
	case probe.GetGrpc() != nil:
		return p.grpc(ctx, probe)
	case len(probe.GetExec().GetCommand()) > 0:
		command := probe.GetExec().GetCommand()
		return exec.CommandContext(ctx, command[0], command[1:]...).Run()
	}
	return nil
}

// Watch runs a probe until ctx ends. It reports the first verdict, nil for healthy, and every change after the thresholds.
func (p Prober) Watch(ctx context.Context, probe *networking.ReadinessProbe, report func(error)) {
	verdict := verdict{pass: int(cmp.Or(probe.GetSuccessThreshold(), 1)), fail: int(cmp.Or(probe.GetFailureThreshold(), 3))}
	for pause := seconds(probe.GetInitialDelaySeconds(), 0); ; pause = seconds(probe.GetPeriodSeconds(), 10) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		if err := p.Once(ctx, Probe{ReadinessProbe: probe}); ctx.Err() == nil && verdict.changes(err == nil) {
			report(err)
		}
	}
}

type verdict struct {
	pass, fail       int // thresholds
	decided, healthy bool
	last             bool
	run              int // of results equal to last
}

func (v *verdict) changes(passed bool) bool {
	if passed != v.last {
		v.last, v.run = passed, 0
	}
	v.run++
	threshold := v.fail
	if passed {
		threshold = v.pass
	}
	if v.run < threshold || v.decided && v.healthy == passed {
		return false
	}
	v.decided, v.healthy = true, passed
	return true
}

func seconds(n, fallback int32) time.Duration {
	return time.Duration(cmp.Or(max(n, 0), fallback)) * time.Second
}

func (p Prober) address(host string, port uint32) string {
	return net.JoinHostPort(cmp.Or(host, p.Host), strconv.Itoa(int(port)))
}

func (p Prober) dial(ctx context.Context, address string) (net.Conn, error) {
	var dialer net.Dialer
	if host, _, _ := net.SplitHostPort(address); host == p.Host && p.Source.IsValid() {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(p.Source, 0))
	}
	return dialer.DialContext(ctx, "tcp", address)
}

func (p Prober) grpc(ctx context.Context, probe Probe) error {
	check, transport := probe.GetGrpc(), insecure.NewCredentials()
	if probe.GRPCTLS {
		transport = credentials.NewTLS(unverifiedTLS())
	}
	conn, err := grpc.NewClient("passthrough:///"+p.address("", check.GetPort()),
		grpc.WithTransportCredentials(transport), grpc.WithContextDialer(p.dial), grpc.WithUserAgent(probe.UserAgent))
	if err != nil {
		return err
	}
	answer, err := healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{Service: check.GetService()})
	if err == nil && answer.GetStatus() != healthpb.HealthCheckResponse_SERVING {
		err = fmt.Errorf("the application is %s", answer.GetStatus())
	}
	return errors.Join(err, conn.Close())
}

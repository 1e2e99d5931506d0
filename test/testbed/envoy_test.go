package testbed

import (
	"fmt"
	"strings"
	"testing"
)

// control_plane.connected_state would not do here: it is 1 during each attempt, even one that is about to fail.
func TestEnvoyWithNoControlPlaneIsUnready(t *testing.T) {
	envoy := StartEnvoy(t, EnvoyOptions{ADS: FreeAddr(t), Delta: true})
	envoy.Eventually(func() error {
		failures, err := envoy.Stat("cluster.xds-grpc.upstream_cx_connect_fail")
		if err == nil && failures < 2 {
			err = fmt.Errorf("the control plane has been tried %d times", failures)
		}
		return err
	})
	if err := envoy.Ready(); err == nil || !strings.Contains(err.Error(), "INITIALIZING") {
		t.Errorf("with no config, /ready gives %v", err)
	}
	if updates, err := envoy.Stat("cluster_manager.cds.update_success"); err != nil || updates != 0 {
		t.Errorf("Envoy took clusters %d times, %v", updates, err)
	}
	envoy.Kill()
	if envoy.Running() {
		t.Error("Envoy outlived Kill")
	}
}

package server

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"telltale/internal/base/memo"
	"telltale/internal/model/resource"
	"telltale/internal/protocol/link"
	"telltale/internal/source/files"
	"telltale/test/testbed"
)

func TestADeadlockedServerFailsItsProbesAndItsHeartbeat(t *testing.T) {
	t.Parallel()
	s, err := New(t.Context(), Options{
		Source: files.NewFolder(t.TempDir(), resource.Options{}), XDSAddr: "127.0.0.1:0", HTTPAddr: "127.0.0.1:0",
	})
	testbed.Must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- s.Run(ctx) }()
	conn, err := grpc.NewClient(s.Addresses().XDS, grpc.WithTransportCredentials(insecure.NewCredentials()))
	testbed.Must(t, err)
	ask := func() (live, ready, beat error) {
		_, live = testbed.Fetch(testbed.NewClient(), "http://"+s.Addresses().HTTP+"/live")
		_, ready = testbed.Fetch(testbed.NewClient(), "http://"+s.Addresses().HTTP+"/ready")
		_, beat = link.Beat(ctx, conn, false)
		return live, ready, beat
	}
	healthy := func() error { return errors.Join(ask()) }

	testbed.Eventually(t, healthy)
	s.engine.Read(func(*memo.Ctx) {
		testbed.Eventually(t, func() error {
			if live, ready, beat := ask(); ready == nil || beat == nil || !strings.Contains(fmt.Sprint(live), "has not answered") {
				return fmt.Errorf("with the engine locked, these should all fail: %s", fmt.Sprint(live, ready, beat))
			}
			return nil
		})
	})
	testbed.Eventually(t, healthy)
	stop()
	testbed.Must(t, errors.Join(conn.Close(), <-ended))
}

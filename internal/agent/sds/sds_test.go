package sds

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"

	"telltale/internal/protocol/spiffe"
)

func TestFilesAreSentOnlyWholeAndWhenChanged(t *testing.T) {
	dir := t.TempDir()
	cert, key := filepath.Join(dir, "cert"), filepath.Join(dir, "key")
	write := func(file string, content []byte) {
		if err := os.WriteFile(file, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var bundles [2]Bundle
	for i := range bundles {
		var err error
		if bundles[i], err = SelfSigned(spiffe.Identity{Namespace: "shop", ServiceAccount: "cart"}, "test"); err != nil {
			t.Fatal(err)
		}
	}
	var log bytes.Buffer
	subscribe := func(name string) *subscription {
		s := &subscription{log: slog.New(slog.NewTextHandler(&log, nil)), problems: map[string]string{}}
		s.handle(&discoveryv3.DiscoveryRequest{ResourceNames: []string{name}})
		return s
	}
	expect := func(step string, s *subscription, want []byte) []byte {
		t.Helper()
		var sent []byte
		for _, resource := range s.next(nil).GetResources() {
			sent = resource.GetValue()
		}
		if (sent == nil) != (want == nil) || !bytes.Contains(sent, want) {
			t.Errorf("%s: sent %d bytes, want a secret: %t", step, len(sent), want != nil)
		}
		return sent
	}

	pair := subscribe(FileCertPrefix + cert + "~" + key)
	expect("no files", pair, nil)
	expect("still no files", pair, nil)
	if lines := strings.Count(log.String(), "no such file"); lines != 1 {
		t.Errorf("the missing file was logged %d times", lines)
	}
	write(cert, bundles[0].Chain)
	write(key, bundles[0].Key)
	expect("both files", pair, bundles[0].Key)
	expect("no change", pair, nil)
	write(cert, bundles[1].Chain)
	expect("half replaced", pair, nil)
	write(key, bundles[1].Key)
	expect("replaced", pair, bundles[1].Key)

	write(cert, slices.Concat(bundles[0].Key, bundles[0].Roots))
	if sent := expect("roots beside a key", subscribe(FileRootPrefix+cert), bundles[0].Roots); bytes.Contains(sent, []byte("PRIVATE")) {
		t.Error("a key was sent where Envoy would show it")
	}
	expect("a key as roots", subscribe(FileRootPrefix+key), nil)
	expect("a folder as roots", subscribe(FileRootPrefix+dir), nil)
	t.Setenv("SSL_CERT_FILE", cert)
	expect("the system's roots", subscribe(FileRootPrefix+"system"), bundles[0].Roots)
}

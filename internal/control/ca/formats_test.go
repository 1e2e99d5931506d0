package ca

import (
	"bytes"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"telltale/internal/protocol/jointoken"
)

// These tests spell out the formats as released, around a new key. Every later telltale must read them.

func TestARootOfVersion1Opens(t *testing.T) {
	material, dir := must(NewMaterial()), t.TempDir()
	must(0, os.Mkdir(filepath.Join(dir, "ca"), 0o700))
	write(t, dir, "ca/ca.json", fmt.Appendf(nil, `{"version": 1, "certificate": %q, "key": %q}`, material.Cert, material.Key))
	if !bytes.Equal(must(open(StateFolder(dir))).RootsPEM(), material.Cert) {
		t.Error("the root is another")
	}
	write(t, dir, "ca/ca.json", []byte(`{"certificate": ["a list"], "version": 2}`))
	if _, err := open(StateFolder(dir)); err == nil || !strings.Contains(err.Error(), "format version 2") {
		t.Errorf("a later version of another shape gives %v", err)
	}
}

func TestAJoinTokenOfVersion1IsAccepted(t *testing.T) {
	material := must(NewMaterial())
	key, _ := pem.Decode(material.Key)
	root, _ := pem.Decode(material.Cert)
	signed := "telltale1." + base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil,
		`{"namespace":"shop","serviceAccount":"cart","expires":"2999-01-01T00:00:00Z","root":%q}`, base64.StdEncoding.EncodeToString(root.Bytes)))
	mac := hmac.New(sha256.New, must(hkdf.Key(sha256.New, key.Bytes, nil, "telltale join token", 32)))
	mac.Write([]byte(signed))
	token := signed + "." + base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
	if id, err := must(material.Parse()).verifyToken(token); id != cart || !bytes.Equal(must(jointoken.Read(token)).RootPEM(), material.Cert) {
		t.Errorf("the token proves %s, %v", id, err)
	}
	newer := strings.Replace(token, "telltale1.", "telltale2.", 1)
	if _, err := jointoken.Read(newer); err == nil || !strings.Contains(err.Error(), "format version 2") {
		t.Errorf("a later version gives %v", err)
	}
}

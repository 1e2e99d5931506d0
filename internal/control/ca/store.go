package ca

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"telltale/internal/base/atomicfile"
	"telltale/internal/protocol/pki"
)

// ErrNoRoot is what a Store reports if, and only if, it has never held a root.
var ErrNoRoot = errors.New("no root has been made yet")

// Store keeps a CA's Material.
type Store interface {
	// Load returns ErrNoRoot if the store is empty, and another error if it is damaged.
	Load(ctx context.Context) (Material, error)
	// Create fills an empty store. It must not overwrite; Open loads again afterwards, so losing a race is harmless.
	Create(ctx context.Context, material Material) error
	// String says where the store is.
	String() string
}

// Load returns the root in a store, and never makes one.
func Load(ctx context.Context, store Store) (*Root, error) {
	material, err := store.Load(ctx)
	if err != nil {
		return nil, fmt.Errorf("the CA in %s: %w", store, err)
	}
	root, err := material.Parse()
	if err != nil {
		return nil, fmt.Errorf("the CA in %s: %w", store, err)
	}
	return root, nil
}

// StateFolder keeps a root in the folder ca of serve's state folder.
func StateFolder(stateDir string) Store { return stateFolder(filepath.Join(stateDir, "ca")) }

type stateFolder string

const (
	stateFile    = "ca.json"
	stateVersion = 1
)

type storedRoot struct {
	Version     int    `json:"version"`
	Certificate string `json:"certificate"`
	Key         string `json:"key"`
}

func (s stateFolder) String() string { return string(s) }

func (s stateFolder) Load(context.Context) (Material, error) {
	if _, err := os.Lstat(string(s)); errors.Is(err, fs.ErrNotExist) {
		return Material{}, ErrNoRoot
	}
	text, err := os.ReadFile(filepath.Join(string(s), stateFile))
	if errors.Is(err, fs.ErrNotExist) {
		return Material{}, damaged("is missing")
	} else if err != nil {
		return Material{}, err
	}
	var stored storedRoot
	// The decoder's message may quote the file, which holds the key.
	err = json.Unmarshal(text, &stored)
	if stored.Version > stateVersion { // whose other fields need not decode
		return Material{}, fmt.Errorf("%s has format version %d, and this telltale reads version %d", stateFile, stored.Version, stateVersion)
	}
	if err != nil || stored.Version != stateVersion {
		return Material{}, damaged("is not as it was written")
	}
	material := Material{Cert: []byte(stored.Certificate), Key: []byte(stored.Key), Roots: []byte(stored.Certificate)}
	if _, err := material.Parse(); err != nil {
		return Material{}, damaged(fmt.Sprintf("holds no usable root (%v)", err))
	}
	if published, _ := os.ReadFile(filepath.Join(string(s), pki.RootFile)); !bytes.Equal(published, material.Roots) {
		// This copy is only a convenience, and the folder may be read-only.
		_ = atomicfile.Write(filepath.Join(string(s), pki.RootFile), material.Roots, 0o644)
	}
	return material, nil
}

func damaged(how string) error {
	return fmt.Errorf("%s %s; restore the folder from a backup, or remove it to make a new root, which no running workload will trust",
		stateFile, how)
}

// Create renames a finished folder into place, so a folder with a file missing is always damage and never a first start.
func (s stateFolder) Create(_ context.Context, material Material) error {
	parent := filepath.Dir(string(s))
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return err
	}
	draft, err := os.MkdirTemp(parent, ".ca.*.tmp")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(draft) }()
	text, err := json.MarshalIndent(storedRoot{stateVersion, string(material.Cert), string(material.Key)}, "", "  ")
	if err != nil {
		return err
	}
	if err := atomicfile.Write(filepath.Join(draft, stateFile), text, 0o600); err != nil {
		return err
	}
	if err := atomicfile.Write(filepath.Join(draft, pki.RootFile), material.Roots, 0o644); err != nil {
		return err
	}
	return atomicfile.Rename(draft, string(s))
}

// CACerts reads the operator's own CA from a folder in Istio's cacerts layout, or in that of a kubernetes.io/tls Secret.
func CACerts(dir string) Store { return cacerts(dir) }

type cacerts string

func (c cacerts) String() string { return string(c) }

func (c cacerts) Load(context.Context) (Material, error) {
	files := map[string][]byte{}
	for _, name := range []string{pki.CertFile, pki.KeyFile, pki.ChainFile, pki.RootFile, "tls.crt", "tls.key", "ca.crt"} {
		text, err := os.ReadFile(filepath.Join(string(c), name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return Material{}, err
		}
		files[name] = text
	}
	return MaterialOf(files)
}

func (c cacerts) Create(context.Context, Material) error {
	return errors.New("the operator's CA is never written to")
}

// MaterialOf reads the files of a cacerts folder, or the data of such a Secret.
func MaterialOf(files map[string][]byte) (Material, error) {
	cert, key, roots := pki.CertFile, pki.KeyFile, pki.RootFile
	if len(files[cert]) == 0 && len(files["tls.crt"]) > 0 {
		cert, key, roots = "tls.crt", "tls.key", "ca.crt"
	}
	for _, name := range []string{cert, key, roots} {
		if len(files[name]) == 0 {
			return Material{}, fmt.Errorf("%s is missing or empty", name)
		}
	}
	return Material{Cert: files[cert], Key: files[key], Chain: files[pki.ChainFile], Roots: files[roots]}, nil
}

// Memory holds a root for the life of the process.
func Memory() Store { return &memory{} }

type memory struct{ material *Material }

func (m *memory) String() string { return "memory" }

func (m *memory) Load(context.Context) (Material, error) {
	if m.material == nil {
		return Material{}, ErrNoRoot
	}
	return *m.material, nil
}

func (m *memory) Create(_ context.Context, material Material) error {
	m.material = &material
	return nil
}

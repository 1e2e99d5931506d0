package meshload

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"telltale/test/testbed"
)

// Store is where the server under load reads the mesh.
type Store interface {
	// stage does the work that must not be timed, and commit then makes the change visible. No change removes an object.
	stage(from, to files) (commit func() error, err error)
}

// Folder keeps one file for each namespace, and replaces it by a rename.
type Folder string

func (f Folder) stage(from, to files) (func() error, error) {
	renames := map[string]string{}
	for namespace, documents := range to {
		if slices.Equal(from[namespace], documents) {
			continue
		}
		temporary := filepath.Join(string(f), "."+namespace+".tmp")
		if err := os.WriteFile(temporary, []byte(strings.Join(documents, separator)+"\n"), 0o644); err != nil {
			return nil, err
		}
		renames[temporary] = filepath.Join(string(f), namespace+".yaml")
	}
	return func() (err error) {
		for temporary, path := range renames {
			err = errors.Join(err, os.Rename(temporary, path))
		}
		return err
	}, nil
}

// Cluster keeps the mesh in an API server.
type Cluster struct{ testbed.Objects }

func (c Cluster) stage(from, to files) (func() error, error) {
	var namespaces, others []*unstructured.Unstructured
	for namespace, documents := range to {
		for _, document := range documents {
			if slices.Contains(from[namespace], document) {
				continue
			}
			o := new(unstructured.Unstructured)
			if err := yaml.Unmarshal([]byte(document), o); err != nil {
				return nil, err
			}
			if o.GetKind() == "Namespace" {
				namespaces = append(namespaces, o)
			} else {
				others = append(others, o)
			}
		}
	}
	return func() error { return errors.Join(c.applyAll(namespaces), c.applyAll(others)) }, nil
}

func (c Cluster) applyAll(objects []*unstructured.Unstructured) error {
	const writers = 8
	group, ctx := errgroup.WithContext(context.Background())
	group.SetLimit(writers)
	for _, o := range objects {
		group.Go(func() error {
			_, err := c.Apply(ctx, o)
			return err
		})
	}
	return group.Wait()
}

// Package files turns files, folders and standard input into objects, once or as they change.
//
// The same files give the same objects whatever the order of the edits that led
// to them, except that a file that stops parsing keeps its last good objects.
// What a file means is package resource's business.
package files

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"telltale/internal/base/finding"
	"telltale/internal/base/parallel"
	"telltale/internal/model/implied"
	"telltale/internal/model/resource"
)

// maxFileBytes keeps an endless or mistaken input from taking all memory.
const maxFileBytes = 512 << 20

// Load reads each path: a file, a folder with all below it, or - for stdin.
// It fails only if a path itself cannot be opened; bad content is in Unreadable.
func Load(paths []string, stdin io.Reader, opts resource.Options) (resource.Update, error) {
	names, unreadable, err := expand(paths)
	if err != nil {
		return resource.Update{}, err
	}
	parsed := make([]*resource.File, len(names))
	parallel.Each(len(names), func(i int) {
		if names[i] != "-" {
			parsed[i] = parseFile(names[i], opts, nil)
		} else if data, err := ReadAll(stdin); err != nil {
			parsed[i] = &resource.File{Unreadable: []finding.Finding{CannotRead(finding.Stdin, err)}}
		} else {
			parsed[i] = resource.ParseFile(finding.Stdin, data, opts, nil)
		}
	})
	var objects []*resource.Object
	for _, file := range parsed {
		objects, unreadable = append(objects, file.Objects...), append(unreadable, file.Unreadable...)
	}
	return resource.Update{Batch: resource.Batch{Upserts: Settle(objects)}, Unreadable: unreadable}, nil
}

// Settle keeps the last definition of each object, which reports the others where they differ.
func Settle(objects []*resource.Object) (settled []*resource.Object) {
	definitions := map[finding.Ref][]*resource.Object{}
	var order []finding.Ref
	for _, o := range objects {
		if definitions[o.Ref] == nil {
			order = append(order, o.Ref)
		}
		definitions[o.Ref] = append(definitions[o.Ref], o)
	}
	for _, ref := range order {
		settled = append(settled, settle(definitions[ref]))
	}
	return settled
}

// LoadMeshConfig reads the file of --mesh-config as the ConfigMap resource.MeshConfigRef.
// The file may hold the bare mesh config, a revision's ConfigMap, an IstioOperator or the values of istiod's chart.
func LoadMeshConfig(path string) (*resource.Object, error) {
	data, err := ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("mesh config: %w", err)
	}
	objects, _ := resource.Parse(path, data, resource.Options{Namespace: resource.MeshConfigRef.Namespace})
	for _, o := range implied.Objects(objects) {
		if o.Ref == resource.MeshConfigRef {
			return o, nil
		}
	}
	if len(objects) > 0 {
		return nil, fmt.Errorf("%s holds %s, not a mesh config or %s", path, objects[0].Ref, resource.MeshConfigRef)
	}
	return resource.ParseMeshConfig(path, data), nil
}

// expand lists the files that paths stand for, each once.
func expand(paths []string) (names []string, unreadable []finding.Finding, err error) {
	seen := map[string]bool{}
	for _, path := range paths {
		found := []string{path}
		if path != "-" {
			info, err := os.Stat(path)
			if err != nil {
				return nil, nil, fmt.Errorf("cannot read %s: %w", path, Cause(err))
			}
			if info.IsDir() {
				listing := list(path, func(string) {})
				found = listing.names()
				unreadable = append(unreadable, listing.unreadable...)
			}
		}
		for _, name := range found {
			if absolute, err := filepath.Abs(name); err != nil || !seen[absolute] {
				seen[absolute] = true
				names = append(names, name)
			}
		}
	}
	return names, unreadable, nil
}

func parseFile(name string, opts resource.Options, previous *resource.File) *resource.File {
	data, err := ReadFile(name)
	if err != nil {
		return &resource.File{Unreadable: []finding.Finding{CannotRead(name, err)}, Malformed: true}
	}
	return resource.ParseFile(name, data, opts, previous)
}

// ReadFile returns the content of a file, unless it is too large.
func ReadFile(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // it was only read
	return ReadAll(file)
}

// ReadAll returns all that r has, unless it is too much.
func ReadAll(r io.Reader) ([]byte, error) {
	if r == nil {
		return nil, errors.New("it is not available here")
	}
	data, err := io.ReadAll(io.LimitReader(r, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return nil, errors.New("it is larger than 512 MiB")
	}
	return data, err
}

const cannotReadFix = "make it readable, or move it away"

// CannotRead returns the finding for a file or folder that cannot be read.
func CannotRead(name string, err error) finding.Finding {
	f := finding.New(finding.UnreadableInput, finding.Origin{}, "cannot read it: "+Cause(err).Error(), cannotReadFix)
	f.File, f.Pinned = name, true
	return f
}

// Cause strips the operation and the path, which the message gives already.
func Cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

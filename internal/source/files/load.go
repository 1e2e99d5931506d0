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
		} else if data, err := readAll(stdin); err != nil {
			parsed[i] = &resource.File{Unreadable: []finding.Finding{cannotRead(finding.Stdin, err)}}
		} else {
			parsed[i] = resource.ParseFile(finding.Stdin, data, opts, nil)
		}
	})
	return assemble(parsed, unreadable), nil
}

// assemble keeps one definition of each object.
func assemble(parsed []*resource.File, unreadable []finding.Finding) resource.Update {
	update := resource.Update{Unreadable: unreadable}
	definitions := map[finding.Ref][]*resource.Object{}
	var order []finding.Ref
	for _, file := range parsed {
		update.Unreadable = append(update.Unreadable, file.Unreadable...)
		for _, o := range file.Objects {
			if definitions[o.Ref] == nil {
				order = append(order, o.Ref)
			}
			definitions[o.Ref] = append(definitions[o.Ref], o)
		}
	}
	for _, ref := range order {
		update.Upserts = append(update.Upserts, settle(definitions[ref]))
	}
	return update
}

// LoadMeshConfig reads the file of --mesh-config as the ConfigMap resource.MeshConfigRef.
// The file may hold the bare mesh config, or a ConfigMap with the key "mesh".
func LoadMeshConfig(path string) (*resource.Object, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, fmt.Errorf("mesh config: %w", err)
	}
	objects, _ := resource.Parse(path, data, resource.Options{Namespace: resource.MeshConfigRef.Namespace})
	for _, o := range objects {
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
				return nil, nil, fmt.Errorf("cannot read %s: %w", path, cause(err))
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
	data, err := readFile(name)
	if err != nil {
		return &resource.File{Unreadable: []finding.Finding{cannotRead(name, err)}, Malformed: true}
	}
	return resource.ParseFile(name, data, opts, previous)
}

func readFile(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // it was only read
	return readAll(file)
}

func readAll(r io.Reader) ([]byte, error) {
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

func cannotRead(name string, err error) finding.Finding {
	f := finding.New(finding.UnreadableInput, finding.Origin{}, "cannot read it: "+cause(err).Error(), cannotReadFix)
	f.File, f.Pinned = name, true
	return f
}

// cause strips the operation and the path, which the message gives already.
func cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

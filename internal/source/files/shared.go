package files

import (
	"io"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

// The loader of offline commands walks a repository in its own way, and shares these rules with a watched folder.

// Hidden reports whether a file or folder of that name is passed over.
func Hidden(name string) bool { return hidden(name) }

// IsManifest reports whether a file in a folder is read, going by its extension.
func IsManifest(name string) bool { return isManifest(name) }

// ReadFile returns the content of a file, unless it is too large.
func ReadFile(name string) ([]byte, error) { return readFile(name) }

// ReadAll returns all that r has, unless it is too much.
func ReadAll(r io.Reader) ([]byte, error) { return readAll(r) }

// Cause strips the operation and the path from an error of the file system.
func Cause(err error) error { return cause(err) }

// CannotRead returns the finding for a file or folder that cannot be read.
func CannotRead(name string, err error) finding.Finding { return cannotRead(name, err) }

// Settle keeps the last definition of each object, and reports the others where they differ.
func Settle(objects []*resource.Object) []*resource.Object {
	return assemble([]*resource.File{{Objects: objects}}, nil).Upserts
}

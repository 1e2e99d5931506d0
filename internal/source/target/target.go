// Package target finds what a repo deploys, as sets of objects that are to be checked together.
package target

import (
	"telltale/internal/model/resource"
	"telltale/internal/source/unknown"
)

// Target is a set of objects that are deployed together, such as an overlay or all that one cluster runs.
type Target struct {
	// Name is a path that the user would know it by. Key is the same without the PATH that was given, so that the
	// targets of two copies of a repo can be paired.
	Name, Key string
	// Tools are those that build it, such as Kustomize. There are none for plain files.
	Tools []string
	// Sample is set for what is kept in a folder of examples or tests.
	Sample bool
	// Update has the objects. Its Unreadable also has the failed builds and the notes on what is unknown.
	resource.Update
	Unknown unknown.Set
}

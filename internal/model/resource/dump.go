package resource

import (
	"fmt"
	"strconv"

	"telltale/internal/model/resource/tree"
)

// DumpVersion is that of the format of `telltale dump`.
const DumpVersion = 1

// laterDump refuses a List that a later telltale has dumped, whose items may mean something else.
func laterDump(list *tree.Node) *tree.Error {
	version := list.Get("telltale", "version")
	if version == nil || version.Text == strconv.Itoa(DumpVersion) {
		return nil
	}
	return &tree.Error{
		At: version.At, Message: fmt.Sprintf("this dump has format version %s, and this telltale reads version %d", version.Text, DumpVersion),
		Fix: "read it with the telltale that wrote it",
	}
}

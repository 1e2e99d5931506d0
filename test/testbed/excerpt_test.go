package testbed

import (
	"strings"
	"testing"
)

func TestAnExcerptKeepsEarlyErrorsAndDropsEnvoysInventory(t *testing.T) {
	const (
		cause     = "[9][critical][main] [source/server/server.cc:440] no such file\n"
		extension = "[9][info][main] [source/server/server.cc:467]   envoy.request_id: envoy.request_id.uuid\n"
	)
	got := excerpt(cause + strings.Repeat("chatter\n", lastLines+4) + "the end\n" + strings.Repeat(extension, 80))
	if want := cause + "(5 lines left out)\n" + strings.Repeat("chatter\n", lastLines-1) + "the end"; got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

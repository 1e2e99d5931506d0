package manual

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"telltale/test/testbed"
)

// A fenced block. The groups are its language and its content.
var fence = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")

// pages returns the text of each page, by its path from the top of the checkout.
func pages(t *testing.T) map[string]string {
	repo := os.DirFS(testbed.Repo(t))
	texts := map[string]string{}
	read := func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, ".md") {
			return err
		}
		text, err := fs.ReadFile(repo, name)
		texts[name] = string(text)
		return err
	}
	testbed.Must(t, fs.WalkDir(repo, "README.md", read))
	testbed.Must(t, fs.WalkDir(repo, "docs", read))
	return texts
}

package manual

import (
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"telltale/test/testbed"
)

var (
	inlineLink  = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN_ -]`)
)

// A link leads to a file, named from the top of the checkout, and perhaps to a heading in it.
type link struct{ file, anchor string }

func relativeLinks(name, text string) []link {
	var links []link
	for _, match := range inlineLink.FindAllStringSubmatch(fence.ReplaceAllString(text, ""), -1) {
		file, anchor, _ := strings.Cut(match[1], "#")
		switch {
		case file == "":
			links = append(links, link{name, anchor})
		case !strings.Contains(file, "://"):
			links = append(links, link{path.Join(path.Dir(name), file), anchor})
		}
	}
	return links
}

// anchors returns the names that GitHub gives to a page's headings.
func anchors(text string) []string {
	var names []string
	for _, match := range heading.FindAllStringSubmatch(fence.ReplaceAllString(text, ""), -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(match[1]), "")
		names = append(names, strings.ReplaceAll(words, " ", "-"))
	}
	return names
}

func TestEveryLinkResolves(t *testing.T) {
	all := pages(t)
	for name, text := range all {
		for _, to := range relativeLinks(name, text) {
			if _, err := os.Stat(filepath.Join(testbed.Repo(t), to.file)); err != nil {
				t.Errorf("%s links to %s, which does not exist", name, to.file)
			} else if to.anchor != "" && !slices.Contains(anchors(all[to.file]), to.anchor) {
				t.Errorf("%s links to %s, which has no heading #%s", name, to.file, to.anchor)
			}
		}
	}
}

func TestTheReadmeListsEveryPage(t *testing.T) {
	all := pages(t)
	listed := relativeLinks("README.md", all["README.md"])
	for name := range all {
		if name != "README.md" && !slices.Contains(listed, link{file: name}) {
			t.Errorf("README.md has no link to %s", name)
		}
	}
}

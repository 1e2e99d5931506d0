package files

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"telltale/internal/base/finding"
)

// listing is the manifest files below a folder.
type listing struct {
	files      map[string]fs.FileInfo // of the target, for a link
	links      []string               // the files that are links
	unreadable []finding.Finding
	unbuilt    []finding.Finding // a warning for each kustomization or chart
	blind      []string          // paths that exist but could not be looked into
	dangling   map[string]error  // links that cannot be followed, and are named like files of another type
}

// list walks dir, following links. It calls enter before it reads each folder,
// so that a watch set there misses nothing.
func list(dir string, enter func(dir string)) *listing {
	l := &listing{files: map[string]fs.FileInfo{}, dangling: map[string]error{}}
	l.walk(filepath.Clean(dir), map[string]bool{}, enter)
	return l
}

func (l *listing) names() []string { return slices.SortedFunc(maps.Keys(l.files), comparePaths) }

// comparePaths orders as a walk does: a/z.yaml comes before a.yaml.
func comparePaths(a, b string) int {
	const separator = string(filepath.Separator)
	return strings.Compare(strings.ReplaceAll(a, separator, "\x00"), strings.ReplaceAll(b, separator, "\x00"))
}

func (l *listing) fail(path string, err error) {
	l.unreadable = append(l.unreadable, CannotRead(path, err))
	l.blind = append(l.blind, path)
}

func (l *listing) walk(dir string, visited map[string]bool, enter func(string)) {
	if real, err := filepath.EvalSymlinks(dir); err == nil {
		if real, err = filepath.Abs(real); err == nil && visited[real] {
			return
		}
		visited[real] = true
	}
	enter(dir)
	entries, err := os.ReadDir(dir)
	if err != nil {
		l.fail(dir, err)
	}
	for _, entry := range entries {
		if slices.Contains(buildFiles, entry.Name()) {
			l.unbuilt = append(l.unbuilt, notBuilt(filepath.Join(dir, entry.Name())))
		}
		isLink := entry.Type()&fs.ModeSymlink != 0
		if Hidden(entry.Name()) || !entry.IsDir() && !isLink && !IsManifest(entry.Name()) {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		info, err := os.Stat(path)
		switch {
		case errors.Is(err, fs.ErrNotExist) && !isLink: // removed just now
		case err != nil:
			// A link that leads nowhere may have led to a folder of policies.
			if entry.IsDir() || IsManifest(path) || filepath.Ext(path) == "" {
				l.fail(path, err)
			} else {
				l.dangling[path] = err
			}
		case info.IsDir():
			l.walk(path, visited, enter)
		case info.Mode().IsRegular() && IsManifest(path):
			l.files[path] = info
			if isLink {
				l.links = append(l.links, path)
			}
		}
	}
}

// buildFiles mark a folder that is meant for Kustomize or Helm.
var buildFiles = []string{"kustomization.yaml", "kustomization.yml", "Kustomization", "Chart.yaml"}

func notBuilt(path string) finding.Finding {
	f := finding.New(finding.UnrenderedTemplate, finding.Origin{},
		"serve builds no kustomization or chart: it reads each file in this folder as it is, patches and bases too",
		"serve the output of kubectl kustomize or helm template")
	f.Severity, f.File, f.Pinned = finding.Warning, path, true
	return f
}

// Hidden names are passed over. They are editors' temporary files, .git, and the ..data folders of a mounted ConfigMap.
func Hidden(name string) bool {
	return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "#") || strings.HasPrefix(name, "~") || name == "node_modules"
}

// IsManifest reports whether a file in a folder is read, going by its extension.
func IsManifest(name string) bool {
	extension := strings.ToLower(filepath.Ext(name))
	return extension == ".yaml" || extension == ".yml" || extension == ".json"
}

package debugapi

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"telltale/internal/base/lists"
	"telltale/internal/control/health"
	"telltale/internal/protocol/tap"
)

// Report is what goes into the archive of a bug report.
type Report struct {
	Version string // of the command
	Dump    Dump
	Proxies []health.Proxy // those to ask for their config
	Logs    Logs
}

// part is one file of the archive.
type part struct {
	file  string
	fetch func() ([]byte, error)
}

// proxiesAtOnce bounds the dumps that a report has in memory, and the load that it puts on the control plane.
const proxiesAtOnce = 4

// WriteReport writes a .tar.gz, and returns a line for each part that could not be had. The server has taken the secrets out of each page.
func (c Client) WriteReport(ctx context.Context, w io.Writer, report Report) (missing []string, err error) {
	compressed := gzip.NewWriter(w)
	archive := tar.NewWriter(compressed)
	add := func(name string, content []byte) error {
		header := &tar.Header{Name: "bug-report/" + name, Mode: 0o600, Size: int64(len(content)), ModTime: report.Dump.Telltale.Time}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		_, err := archive.Write(content)
		return err
	}
	dump, err := json.MarshalIndent(report.Dump, "", "  ")
	if err = errors.Join(err, add("version.txt", []byte(report.Version+"\n")), add("dump.json", dump)); err != nil {
		return nil, err
	}
	parts, err := c.logParts(ctx, report)
	if err != nil {
		missing = append(missing, "the control plane's logs: "+err.Error())
	}
	for _, p := range lists.FirstOfEach(report.Proxies, health.Proxy.String) {
		for _, page := range []tap.Page{tap.ConfigDump, tap.Clusters} {
			file := fmt.Sprintf("proxies/%s.%s.json", url.PathEscape(p.String()), page) // a proxy chooses its own name
			parts = append(parts, part{file, func() ([]byte, error) { return c.AdminPage(ctx, p.Name, p.Namespace, string(page)) }})
		}
	}
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(proxiesAtOnce)
	for _, p := range parts {
		group.Go(func() error {
			body, err := p.fetch()
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				missing = append(missing, fmt.Sprintf("%s: %v", p.file, err))
				return nil
			}
			return add(p.file, body)
		})
	}
	err = group.Wait()
	if missing = lists.Distinct(missing); err == nil && len(missing) > 0 {
		err = add("missing.txt", []byte(strings.Join(missing, "\n")+"\n"))
	}
	return missing, errors.Join(err, archive.Close(), compressed.Close())
}

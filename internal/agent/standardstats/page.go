package standardstats

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"telltale/internal/protocol/stattag"
)

// One set of labels takes 67 lines and 50 KB of the page. So the page is rewritten as it passes, and the labels of a series are
// read once and not for each line, as a general parser of the format would.

const (
	typeLine       = "# TYPE "
	standardPrefix = envoyPrefix + "istio_"
	longestLine    = 1 << 20
)

// Complete copies Envoy's Prometheus page to w, with the standard metrics as the workload self serves them.
func (r *Reports) Complete(w io.Writer, envoys io.Reader, self stattag.Workload) error {
	p := &page{out: bufio.NewWriter(w), self: self, completed: map[string]string{}}
	counted := r.families(self)
	var current *family
	finish := func() {
		// Envoy's own count of TCP lacks the connections that are still open.
		if current != nil && counted[current.name] == nil {
			current.write(p.out)
		}
	}
	lines := bufio.NewScanner(envoys)
	lines.Buffer(nil, longestLine)
	for lines.Scan() {
		line := lines.Bytes()
		if declared, is := bytes.CutPrefix(line, []byte(typeLine+standardPrefix)); is {
			finish()
			name, kind, _ := strings.Cut(string(declared), " ")
			current = &family{name: "istio_" + name, kind: kind}
		} else if current == nil || !bytes.HasPrefix(line, []byte(standardPrefix)) {
			_, _ = fmt.Fprintf(p.out, "%s\n", line) // Flush has the error
		} else if err := p.read(current, line[len(envoyPrefix):]); err != nil {
			return fmt.Errorf("the metric %s: %w", current.name, cmp.Or(lines.Err(), err))
		}
	}
	if err := lines.Err(); err != nil {
		return err
	}
	finish()
	for _, name := range slices.Sorted(maps.Keys(counted)) {
		counted[name].write(p.out)
	}
	return p.out.Flush()
}

// page is one scrape.
type page struct {
	out       *bufio.Writer
	self      stattag.Workload
	completed map[string]string // a series' labels, by Envoy's
}

var (
	label       = regexp.MustCompile(`(\w+)="((?:[^"\\]|\\.)*)"`)
	escapeValue = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
)

// read takes a line NAME{LABELS} VALUE. Envoy puts a bucket's bound last.
func (p *page) read(f *family, line []byte) error {
	name, rest, _ := bytes.Cut(line, []byte("{"))
	end := bytes.LastIndex(rest, []byte("} "))
	suffix, ofFamily := bytes.CutPrefix(name, []byte(f.name))
	if end < 0 || !ofFamily {
		return errors.New("a line is not one of its samples")
	}
	value, err := strconv.ParseFloat(string(rest[end+2:]), 64)
	if err != nil {
		return err
	}
	labels, bound := rest[:end], []byte(nil)
	if i := bytes.LastIndex(labels, []byte(`,le="`)); i >= 0 && f.kind == "histogram" {
		labels, bound = labels[:i], labels[i:]
	}
	completed, known := p.completed[string(labels)]
	if !known {
		values := map[string]string{}
		for _, pair := range label.FindAllSubmatch(bytes.ToValidUTF8(labels, []byte("?")), -1) { // A label may hold a request's header.
			values[string(pair[1])] = string(pair[2])
		}
		completed = completeLabels(values, p.self)
		p.completed[string(labels)] = completed
	}
	f.add(completed, sample{string(suffix), string(bound)}, value)
	return nil
}

// completeLabels takes values that are escaped already, and returns what goes between the braces.
func completeLabels(labels map[string]string, self stattag.Workload) string {
	if tag, ok := stattag.ParseTag(labels[stattag.Name]); ok {
		complete(labels, tag, self)
	}
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, name+`="`+labels[name]+`"`)
	}
	return strings.Join(pairs, ",")
}

// family is the series of one metric. It adds up those that come to the same labels, as they do where a Telemetry removes one.
type family struct {
	name, kind string
	samples    []sample             // which each series has: one for a counter, and for a histogram its buckets, sum and count
	values     map[string][]float64 // by labels, in the order of samples
}

// sample has what follows the name and what follows the labels, such as _bucket and ,le="5".
type sample struct{ suffix, bound string }

func (f *family) add(labels string, s sample, value float64) {
	i := slices.Index(f.samples, s)
	if i < 0 {
		i, f.samples = len(f.samples), append(f.samples, s)
	}
	if f.values == nil {
		f.values = map[string][]float64{}
	}
	values := f.values[labels]
	values = append(values, make([]float64, len(f.samples)-len(values))...)
	values[i] += value
	f.values[labels] = values
}

func (f *family) write(out *bufio.Writer) {
	line := []byte(typeLine + f.name + " " + f.kind + "\n")
	_, _ = out.Write(line)
	for _, labels := range slices.Sorted(maps.Keys(f.values)) {
		for i, value := range f.values[labels] {
			line = line[:0]
			for _, part := range []string{f.name, f.samples[i].suffix, "{", labels, f.samples[i].bound, "} "} {
				line = append(line, part...)
			}
			line = append(strconv.AppendFloat(line, value, 'f', -1, 64), '\n')
			_, _ = out.Write(line)
		}
	}
}

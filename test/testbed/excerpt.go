package testbed

import (
	"fmt"
	"regexp"
	"strings"
)

const (
	lastLines    = 40
	earlyAlarms  = 15
	longestShown = 600
)

var (
	// Envoy opens with its extensions and header maps, indented, in some eighty long lines.
	inventory = regexp.MustCompile(`source/server/server\.cc:\d+\]?\s{3,}\S`)
	// The marks of Envoy, slog, klog, etcd and the Go runtime.
	alarm = regexp.MustCompile(`\b(warning|error|critical)[\]\t]|\b(WARN|ERROR)\b|^[EF]\d{4} |"level":"(error|fatal)"|^(panic|fatal error):`)
)

// excerpt is what a failed test shows of a log: its end, after the first warnings and errors that came before.
func excerpt(log string) string {
	var lines, shown []string
	for line := range strings.SplitSeq(strings.TrimSpace(log), "\n") {
		if !inventory.MatchString(line) {
			lines = append(lines, fmt.Sprintf("%.*s", longestShown, line))
		}
	}
	end := max(0, len(lines)-lastLines)
	for _, line := range lines[:end] {
		if len(shown) < earlyAlarms && alarm.MatchString(line) {
			shown = append(shown, line)
		}
	}
	if omitted := end - len(shown); omitted > 0 {
		shown = append(shown, fmt.Sprintf("(%d lines left out)", omitted))
	}
	return strings.Join(append(shown, lines[end:]...), "\n")
}

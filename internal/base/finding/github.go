package finding

import (
	"fmt"
	"io"
	"strings"

	"telltale/internal/base/display"
)

// writeGitHub prints workflow commands, which GitHub Actions shows on the lines of a pull request.
func writeGitHub(w io.Writer, report Report) error {
	data := strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A")
	property := strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A", ":", "%3A", ",", "%2C")
	commands := map[Severity]string{Error: "error", Warning: "warning", Info: "notice"}
	for _, f := range report.Findings {
		place, body := "", f.body()
		if f.File == "" || f.File == Stdin {
			body = display.Line(where(Position{}, f.Origin)) + ": " + body
		} else {
			place = "file=" + property.Replace(report.repoPath(f.File)) + ","
			if f.Line > 0 {
				place += fmt.Sprintf("line=%d,col=%d,", f.Line, f.Column)
			}
		}
		if _, err := fmt.Fprintf(w, "::%s %stitle=%s::%s\n", commands[f.Severity], place, f.Code, data.Replace(body)); err != nil {
			return err
		}
	}
	return nil
}

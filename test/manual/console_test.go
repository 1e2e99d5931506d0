package manual

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"telltale/test/testbed"
)

// A step is a line of a console block that starts with "$ ", and the output that the page shows for it.
type step struct {
	command string
	output  []string
}

func consoleSteps(t *testing.T, page string) []step {
	var steps []step
	for _, block := range fence.FindAllStringSubmatch(page, -1) {
		if block[1] != "console" {
			continue
		}
		if !strings.HasPrefix(block[2], "$ ") {
			t.Fatalf("a console block does not start with a command:\n%s", block[2])
		}
		for line := range strings.Lines(block[2]) {
			if command, ok := strings.CutPrefix(line, "$ "); ok {
				steps = append(steps, step{command: strings.TrimSpace(command)})
			} else {
				last := &steps[len(steps)-1]
				last.output = append(last.output, line)
			}
		}
	}
	return steps
}

// compare returns an error unless got is the output shown, in which a line of "..." stands for any lines.
func (s step) compare(got string) error {
	pattern := ""
	for _, line := range s.output {
		if line == "...\n" {
			pattern += `(?:.*\n)*`
		} else {
			pattern += regexp.QuoteMeta(line)
		}
	}
	if !regexp.MustCompile("^" + pattern + "$").MatchString(got) {
		return fmt.Errorf("$ %s\nprinted:\n%s\nbut the page shows:\n%s", s.command, got, strings.Join(s.output, ""))
	}
	return nil
}

// A terminal runs one page's commands, and carries the working directory and the exit code from each to the next.
type terminal struct {
	t        *testing.T
	env      []string
	dir      string
	exitCode int
	// network is made for the first background command, so that servers can take their default ports.
	network *testbed.Network
}

// newTerminal starts in a new git repository that has a copy of the checkout's samples.
func newTerminal(t *testing.T) *terminal {
	dir, bin := t.TempDir(), t.TempDir()
	for _, folder := range []string{"examples", "policies"} {
		testbed.Must(t, os.CopyFS(filepath.Join(dir, folder), os.DirFS(filepath.Join(testbed.Repo(t), folder))))
	}
	testbed.Must(t, exec.Command(testbed.Tool(t, "git"), "init", "-q", dir).Run())
	testbed.Must(t, os.Symlink(testbed.Binary(t), filepath.Join(bin, "telltale")))
	env := append(os.Environ(), "PATH="+bin+":"+os.Getenv("PATH"), "TMPDIR="+testbed.ShortTempDir(t))
	return &terminal{t: t, env: env, dir: dir}
}

func (term *terminal) shell(script string) *exec.Cmd {
	cmd := exec.Command("sh", "-c", script)
	cmd.Dir, cmd.Env = term.dir, term.env
	return cmd
}

func (term *terminal) run(s step) {
	dirFile := filepath.Join(term.t.TempDir(), "dir")
	script := fmt.Sprintf("trap 'pwd > %q' EXIT\n(exit %d)\n%s", dirFile, term.exitCode, s.command)
	process := term.network.Start(term.t, s.command, term.shell(script))
	term.exitCode = process.Wait()
	if err := s.compare(process.Log()); err != nil {
		term.t.Error(err)
	}
	dir, err := os.ReadFile(dirFile)
	testbed.Must(term.t, err)
	term.dir = strings.TrimSpace(string(dir))
}

// runInBackground returns once the command has printed what the page shows. The command ends with the test.
func (term *terminal) runInBackground(s step) {
	if term.network == nil {
		term.network = testbed.NewNetwork(term.t)
		term.env = append(term.env, "TELLTALE_ENVOY="+testbed.EnvoyPath(term.t))
	}
	process := term.network.Start(term.t, s.command, term.shell("exec "+strings.TrimSuffix(s.command, "&")))
	process.Eventually(func() error { return s.compare(process.Log()) })
}

func TestConsoleBlocksPrintWhatTheyShow(t *testing.T) {
	for name, page := range pages(t) {
		steps := consoleSteps(t, page)
		if len(steps) == 0 {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			term := newTerminal(t)
			for _, s := range steps {
				if strings.HasSuffix(s.command, "&") {
					term.runInBackground(s)
				} else {
					term.run(s)
				}
			}
		})
	}
}

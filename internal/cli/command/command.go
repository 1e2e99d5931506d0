// Package command is what the two programs, telltale and its agent-only build, share: exit codes, common flags and JSON output.
//
// Results go to standard output and logs to standard error. The exit code is 0
// if all is well, 1 if the command ran and found a problem, and 2 if it could not run.
package command

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"telltale/internal/base/display"
)

// ErrProblem ends a command that has printed the problem it found. Wrap it to have one more line printed.
var ErrProblem = errors.New("found a problem")

// Root returns the command telltale, with the commands given and version.
func Root(summary string, commands ...*cobra.Command) *cobra.Command {
	root := &cobra.Command{Use: "telltale", Short: summary, SilenceErrors: true, SilenceUsage: true}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w (see %s --help)", err, cmd.CommandPath())
	})
	root.AddCommand(commands...)
	root.AddCommand(versionCommand())
	addChecks(root)
	return root
}

// Run runs the command in os.Args and returns its exit code.
func Run(root *cobra.Command) int {
	err := root.Execute()
	if err != nil && err != ErrProblem { //nolint:errorlint // only the bare value has nothing to add
		fmt.Fprintln(os.Stderr, "telltale:", display.Lines(err.Error()))
	}
	switch {
	case err == nil:
		return 0
	case errors.Is(err, ErrProblem):
		return 1
	}
	return 2
}

// UntilSignal is the context of a command that runs until it is told to stop. A second signal kills it.
func UntilSignal(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

// Logger writes to the command's standard error, as text or json.
func Logger(cmd *cobra.Command, level, format string) (*slog.Logger, error) {
	var least slog.Level
	err := least.UnmarshalText([]byte(level))
	options := &slog.HandlerOptions{Level: least}
	if format == "json" {
		return slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), options)), err
	}
	return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), options)), err
}

// PrintJSON writes a value as indented JSON.
func PrintJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

package cli

import (
	"encoding/json"
	"io"

	"github.com/spf13/cobra"

	"telltale/internal/base/display"
	"telltale/internal/cli/command"
)

// choice is the value of a flag that takes one of a few words.
type choice struct {
	*command.Choice
	value string
}

// choiceFlag adds a flag whose default is the first word allowed.
func choiceFlag(cmd *cobra.Command, name, shorthand, usage string, allowed ...string) *choice {
	c := &choice{}
	c.Choice = command.ChoiceVar(cmd, &c.value, name, shorthand, usage, allowed...)
	return c
}

// outputFlag adds -o, with text, json and any other formats given.
func outputFlag(cmd *cobra.Command, others ...string) *choice {
	c := &choice{}
	c.Choice = command.OutputVar(cmd, &c.value, others...)
	return c
}

func printJSON[T any](w io.Writer, value T) error { return command.PrintJSON(w, value) }

func printYAML[T any](w io.Writer, value T) error {
	text, err := json.Marshal(value)
	if err == nil {
		text, err = display.YAML(text)
	}
	if err == nil {
		_, err = w.Write(text)
	}
	return err
}

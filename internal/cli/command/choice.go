package command

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// Choice is a flag that takes one of a few words.
type Choice struct {
	value   *string
	allowed []string
}

func (c *Choice) String() string { return *c.value }
func (c *Choice) Type() string   { return strings.Join(c.allowed, "|") }

func (c *Choice) Set(value string) error {
	if err := oneOf(value, c.allowed); err != nil {
		return err
	}
	*c.value = value
	return nil
}

// Allow adds a word to those that the flag takes.
func (c *Choice) Allow(word string) { c.allowed = append(c.allowed, word) }

func oneOf(value string, allowed []string) error {
	if !slices.Contains(allowed, value) {
		return fmt.Errorf("must be one of %s", strings.Join(allowed, ", "))
	}
	return nil
}

// ChoiceVar adds a flag that takes one of the words allowed. The first is its default.
func ChoiceVar(cmd *cobra.Command, value *string, name, shorthand, usage string, allowed ...string) *Choice {
	c := &Choice{value, allowed}
	*value = allowed[0]
	cmd.Flags().VarP(c, name, shorthand, usage)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(allowed, cobra.ShellCompDirectiveNoFileComp)))
	return c
}

// OutputVar adds -o, with text, json and any other formats given.
func OutputVar(cmd *cobra.Command, value *string, others ...string) *Choice {
	return ChoiceVar(cmd, value, "output", "o", "output format", append([]string{"text", "json"}, others...)...)
}

package verdict

import (
	"cmp"
	_ "embed"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
)

// commandList has a line for each command of the stock release: its name, whether it
// slotByType an argument (none, optional or required) and a length (length or fixed).
//
//go:embed commands.txt
var commandList string

type command struct {
	argument string
	length   bool
}

var commands = sync.OnceValue(func() map[string]command {
	all := map[string]command{}
	for line := range strings.Lines(commandList) {
		words := strings.Fields(line)
		all[words[0]] = command{words[1], words[2] == "length"}
	}
	return all
})

var commandSyntax = regexp.MustCompile(`^%([A-Z0-9_]+)(\((.*?)\))?(?::([0-9]+))?%`)

// formatters are the extensions that may add commands to a format.
type formatters []*corev3.TypedExtensionConfig

func (all formatters) mayHave(command string) bool {
	return slices.ContainsFunc(all, func(f *corev3.TypedExtensionConfig) bool {
		switch strings.TrimPrefix(nameOf(f.GetTypedConfig()), "envoy.extensions.formatter.") {
		case "cel.v3.Cel", "metadata.v3.Metadata":
			return false // their commands are built in
		case "req_without_query.v3.ReqWithoutQuery":
			return command == "REQ_WITHOUT_QUERY"
		}
		return true
	})
}

// format checks a text with % commands.
func (w *walk) format(path, text string, added formatters) {
	for rest := text; ; {
		i := strings.IndexByte(rest, '%')
		if i < 0 {
			return
		}
		if rest = rest[i:]; strings.HasPrefix(rest, "%%") {
			rest = rest[2:]
			continue
		}
		match := commandSyntax.FindStringSubmatch(rest)
		if match == nil {
			w.reject(path, "%q has a %% that starts no command", text).fix("write %% for a percent sign")
			return
		}
		w.command(path, match[1], match[3], match[4] != "", added)
		rest = rest[len(match[0]):]
	}
}

func (w *walk) command(path, name, argument string, hasLength bool, added formatters) {
	switch c, known := commands()[name]; {
	case !known && added.mayHave(name):
	case !known:
		w.reject(path, "Envoy has no command %%%s%%", name).fix("correct its name, or write %% for a percent sign").
			unsure = w.factories.newerThanStock
	case c.argument == "none" && (argument != "" || hasLength):
		w.reject(path, "%%%s%% takes no argument and no length", name)
	case c.argument == "required" && argument == "":
		w.reject(path, "%%%s%% needs an argument", name).fix("write %" + name + "(...)%")
	case hasLength && !c.length:
		w.reject(path, "%%%s%% takes no length", name)
	case argument != "":
		if why := badArgument(name, argument); why != "" {
			w.reject(path, "%%%s(%s)%%: %s", name, argument, why)
		}
	}
}

func badArgument(name, argument string) string {
	oneOf := func(word string, allowed ...string) string {
		if slices.Contains(allowed, word) {
			return ""
		}
		return fmt.Sprintf("%q is not one of %s", word, strings.Join(allowed, ", "))
	}
	parts := strings.Split(argument, ":")
	switch name {
	case "REQ", "RESP", "TRAILER", "REQUEST_HEADER", "RESPONSE_HEADER", "RESPONSE_TRAILER", "STREAM_INFO_REQ":
		if strings.Count(argument, "?") > 1 {
			return "only one header may stand in for another"
		}
	case "FILTER_STATE", "UPSTREAM_FILTER_STATE":
		if len(parts) == 2 && parts[1] == "FIELD" {
			return "FIELD needs the name of a field after it"
		}
		if len(parts) > 1 && parts[1] != "" {
			return oneOf(parts[1], "PLAIN", "TYPED", "FIELD")
		}
	case "METADATA":
		return oneOf(parts[0], "DYNAMIC", "CLUSTER", "ROUTE", "UPSTREAM_HOST", "LISTENER", "LISTENER_FILTER_CHAIN", "VIRTUAL_HOST")
	case "COMMON_DURATION":
		if len(parts) < 2 {
			return "it takes a start and an end, as in DS_RX_BEG:DS_TX_END"
		}
	case "GRPC_STATUS":
		return oneOf(argument, "CAMEL_STRING", "SNAKE_STRING", "NUMBER")
	case "PATH":
		return oneOf(cmp.Or(parts[0], "WQ"), "WQ", "NQ")
	case "CEL", "TYPED_CEL":
		return celError(argument)
	}
	return ""
}

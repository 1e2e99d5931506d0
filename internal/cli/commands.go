package cli

import (
	"github.com/spf13/cobra"

	"telltale/internal/cli/agentcmd"
)

func commands() []*cobra.Command {
	return append(equivalents(),
		admitCommand(),
		agentcmd.New(),
		checkCommand(),
		analyzeCommand(),
		validateCommand(),
		explainCommand(),
		statusCommand(),
		traceCommand(),
		injectCommand(),
		diffCommand(),
		newRenderCommand(),
		proxySettingsCommand(),
		testCommand(),
		tokenCommand(),
		serveCommand(),
		proxyStatusCommand(),
		proxyConfigCommand(),
		waitCommand(),
		dumpCommand(),
		graphCommand(),
		precheckCommand(),
		describeCommand(),
		authzCommand(),
		experimentalCommand(),
		kubeInjectCommand(),
		dashboardCommand(),
		bugReportCommand(),
	)
}

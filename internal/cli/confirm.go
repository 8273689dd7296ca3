package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubetend/kubetend/internal/base/terminal"
)

// yesFlag adds --yes, and returns a function that asks unless it is given.
func (a *app) yesFlag(cmd *cobra.Command) func(ctx context.Context, consequence string) error {
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask for confirmation")
	return func(ctx context.Context, consequence string) error {
		if *yes {
			return nil
		}
		return a.confirm(ctx, consequence)
	}
}

func (a *app) confirm(ctx context.Context, consequence string) error {
	if !terminal.Is(a.stdin) {
		return usageError{errors.New(consequence + " There is no terminal to ask on; give --yes to go ahead")}
	}
	fmt.Fprintf(a.stderr, "%s Go ahead? [y/N] ", consequence)
	// A read from the terminal cannot be cancelled, and Ctrl-C must still work.
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.stdin).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	return errors.New("not confirmed; nothing was changed")
}

// Package command prepares other programs to be run.
package command

import (
	"context"
	"os/exec"
	"time"
)

// New is [exec.CommandContext], except that it waits only a second for the pipes
// once the program has ended. A process that the program has left behind could
// otherwise hold them, and the caller, for good.
func New(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.WaitDelay = time.Second
	return cmd
}

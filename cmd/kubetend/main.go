// Command kubetend turns a Linux machine into a Kubernetes node and keeps it one.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/kubetend/kubetend/internal/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	status := cli.Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}

package labcli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/kubetend/kubetend/internal/lab"
	"github.com/kubetend/kubetend/internal/lab/guest"
	"github.com/kubetend/kubetend/internal/lab/prepare"
)

func (a *app) commands() []*cobra.Command {
	var nodes int
	up := a.command("up", "Boot empty hosts", cobra.NoArgs,
		func(ctx context.Context, _ []string) error { return a.up(ctx, nodes) })
	up.Flags().IntVar(&nodes, "nodes", 1, "number of hosts")

	exec := a.command("exec HOST -- COMMAND...", "Run a command on a host", cobra.MinimumNArgs(2), a.exec)
	exec.Flags().SetInterspersed(false)

	var extras prepare.Extras
	prep := a.command("prepare", "Build the programs, images and bundles that hosts need", cobra.NoArgs,
		func(ctx context.Context, _ []string) error { return a.prepare(ctx, extras) })
	prep.Flags().BoolVar(&extras.Between, "between", false, "also the bundles of the Kubernetes releases between the old ones and the default")
	prep.Flags().BoolVar(&extras.Conformance, "conformance", false, "also Kubernetes's conformance suite and its images")
	prep.Flags().BoolVar(&extras.VM, "vm", false, "also a virtual machine's disks")

	return []*cobra.Command{
		up,
		exec,
		prep,
		a.hostCommand("powercut", "Stop a host at once, losing what it has not synced", (*lab.Host).PowerCut),
		a.hostCommand("boot", "Start a host that is off", (*lab.Host).Boot),
		a.hostCommand("partition", "Cut a host off from the network", (*lab.Host).Partition),
		a.command("heal", "End every partition", cobra.NoArgs,
			func(ctx context.Context, _ []string) error { return a.lab.Heal(ctx) }),
		a.command("address HOST NEW", "Give a host another address", cobra.ExactArgs(2), a.address),
		a.command("logs FOLDER", "Copy every host's logs to a folder", cobra.ExactArgs(1),
			func(ctx context.Context, args []string) error { return a.lab.SaveLogs(ctx, args[0]) }),
		a.command("down", "Remove the lab and its disks", cobra.NoArgs, a.down),
	}
}

func (a *app) prepare(ctx context.Context, extras prepare.Extras) error {
	return prepare.Builder{
		Cache:    a.cache,
		Checkout: filepath.Dir(a.bin),
		Progress: func(what string) { fmt.Println("Preparing", what) },
	}.Run(ctx, extras)
}

func (a *app) up(ctx context.Context, nodes int) error {
	if err := a.lab.Up(ctx, nodes); err != nil {
		return err
	}
	for _, h := range a.lab.Hosts() {
		address, err := h.Address()
		if err != nil {
			return err
		}
		fmt.Println(h.Name, address)
	}
	return nil
}

func (a *app) exec(ctx context.Context, args []string) error {
	a.failure = exitNoHost
	h, err := a.lab.Host(args[0])
	if err != nil {
		return err
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM)
	defer signal.Stop(signals)
	command := guest.Command{Args: args[1:], Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Signals: signals}
	if command.Args[0] == "--" {
		command.Args = command.Args[1:]
	}
	if term, ok := os.LookupEnv("TERM"); ok {
		command.Env = []string{"TERM=" + term}
	}
	// What an interrupt means is the command's to decide.
	a.status, err = h.Exec(context.WithoutCancel(ctx), command)
	return err
}

func (a *app) address(ctx context.Context, args []string) error {
	h, err := a.lab.Host(args[0])
	if err != nil {
		return err
	}
	address, err := netip.ParseAddr(args[1])
	if err != nil {
		return fmt.Errorf("%q is not an IP address", args[1])
	}
	return h.SetAddress(ctx, address)
}

// down also removes the lab of a test that was killed: nobody else would.
func (a *app) down(ctx context.Context, _ []string) error {
	if err := a.lab.Down(ctx); err != nil {
		return err
	}
	lock := a.cache.TestLock()
	abandoned, err := lock.TryLock()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if !abandoned {
		return err
	}
	defer lock.Close()
	tests, err := lab.Open(a.cache, lab.TestName, a.bin)
	if err != nil {
		return err
	}
	return tests.Down(ctx)
}

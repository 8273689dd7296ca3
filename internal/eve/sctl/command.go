package sctl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"time"
)

const (
	program  = "k3s-sctl"
	maxReply = 1 << 20
)

// Goes reports whether name is one of the command's names.
func Goes(name string) bool {
	return slices.Contains([]string{program, "k3s-control", "k3s-start", "k3s-stop", "k3s-status"}, name)
}

// Command is one run of k3s-sctl.
type Command struct {
	Socket         string
	Breakpoints    Breakpoints
	Stdout, Stderr io.Writer
}

// NewCommand returns the command as it is on a device.
func NewCommand(stdout, stderr io.Writer) Command {
	return Command{cmp.Or(os.Getenv("K3S_SUPERVISOR_SOCKET"), Socket), BreakpointDir, stdout, stderr}
}

// Run runs the command under one of its names, and returns the exit status: 1 for any failure.
func (c Command) Run(ctx context.Context, name string, args []string) int {
	verb := strings.TrimPrefix(name, "k3s-")
	if len(args) > 0 {
		verb = args[0]
	}
	var err error
	switch {
	case name == program && len(args) == 0:
		err = usageError(name + " <restart|status|stop|graph|break>")
	case name == program && verb == "break":
		err = c.runBreak(args[1:])
	case name == program, verb == "restart", verb == "stop", verb == "status":
		err = c.ask(ctx, verb)
	case verb == "start":
		err = c.ask(ctx, "restart")
	default:
		err = usageError(name + " {start|stop|status|restart}")
	}
	switch {
	case err == nil:
		return 0
	case errors.As(err, new(usageError)):
		fmt.Fprintln(c.Stderr, "Usage:", err)
	case !errors.Is(err, errRefused):
		fmt.Fprintln(c.Stderr, program+":", err)
	}
	return 1
}

type usageError string

func (e usageError) Error() string { return string(e) }

// errRefused stands for a reply that has been printed, and says why.
var errRefused = errors.New("refused")

func (c Command) ask(ctx context.Context, line string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", c.Socket)
	if err != nil {
		return fmt.Errorf("cannot connect to %s: %w", c.Socket, err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	// Allow for the time that the server may spend on another client.
	if err = conn.SetDeadline(time.Now().Add(2 * Timeout)); err == nil {
		_, err = fmt.Fprintln(conn, line)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", c.Socket, err)
	}
	data, err := io.ReadAll(io.LimitReader(conn, maxReply+1))
	switch {
	case len(data) == 0:
		return errors.Join(errors.New("no reply from daemon"), err)
	case len(data) > maxReply:
		return fmt.Errorf("the reply is over the limit of %d bytes", maxReply)
	}
	reply := strings.TrimSuffix(string(data), "\n")
	fmt.Fprintln(c.Stdout, reply)
	if strings.HasPrefix(reply[strings.LastIndex(reply, "\n")+1:], "ERR") {
		return errRefused
	}
	return err
}

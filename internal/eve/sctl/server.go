// Package sctl is kube-init's control protocol and its command, k3s-sctl. A
// client sends one line, and reads lines until the server hangs up.
package sctl

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/kubetend/kubetend/internal/base/terminal"
)

const (
	// Socket is where the daemon listens.
	Socket = "/run/k3s-supervisor.sock"
	// MaxLine is the length of the longest command, with its newline.
	MaxLine = 256
	// MaxClients is how many are served at a time. More have to wait.
	MaxClients = 16
	// Timeout bounds an exchange.
	Timeout = 5 * time.Second
)

// Backend carries out the commands.
type Backend interface {
	Status(context.Context) Status
	Graph(context.Context) Graph
	// Restart and Stop return once the request is queued.
	Restart(context.Context) error
	Stop(context.Context) error
}

// Serve answers the listener's clients until ctx is done, and closes it.
func Serve(ctx context.Context, listener net.Listener, backend Backend) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	serving, cancel := context.WithCancel(ctx)
	defer cancel()
	wg.Go(func() { <-serving.Done(); listener.Close() })
	for slots := semaphore.NewWeighted(MaxClients); slots.Acquire(ctx, 1) == nil; {
		conn, err := listener.Accept()
		if err == nil {
			wg.Go(func() { exchange(serving, conn, backend); slots.Release(1) })
		} else if ctx.Err() == nil {
			return fmt.Errorf("serve %s: %w", listener.Addr(), err)
		}
	}
	return nil
}

func exchange(ctx context.Context, conn net.Conn, backend Backend) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	context.AfterFunc(ctx, func() { conn.Close() })
	// A client that has gone needs no reply.
	_, _ = io.WriteString(conn, answer(ctx, conn, backend))
}

func answer(ctx context.Context, client io.Reader, backend Backend) string {
	line, err := bufio.NewReaderSize(client, MaxLine).ReadSlice('\n')
	switch {
	case errors.Is(err, bufio.ErrBufferFull):
		return refusal(fmt.Sprintf("the command is over the limit of %d bytes", MaxLine))
	case len(line) == 0, err != nil && !errors.Is(err, io.EOF):
		return ""
	}
	switch command := strings.TrimSpace(string(line)); command {
	case "status":
		return "OK: " + backend.Status(ctx).String() + "\n"
	case "graph":
		return "OK: " + backend.Graph(ctx).String()
	case "restart":
		return outcome(backend.Restart(ctx), "restart scheduled")
	case "stop":
		return outcome(backend.Stop(ctx), "stopping")
	default:
		return refusal("unknown command: " + command)
	}
}

func outcome(err error, success string) string {
	if err != nil {
		return refusal(err.Error())
	}
	return "OK: " + success + "\n"
}

// refusal formats an error as one line, because a client checks only the last line.
func refusal(why string) string {
	return "ERR: " + strings.ReplaceAll(terminal.Plain(why), "\n", "; ") + "\n"
}

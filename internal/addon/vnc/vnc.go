// Package vnc relays VNC clients on this host to the console of a KubeVirt virtual machine.
package vnc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"
	"golang.org/x/sys/unix"
	"k8s.io/client-go/rest"
)

const dialTimeout = 30 * time.Second

// Console is the screen of one virtual machine instance.
type Console struct {
	client *http.Client
	url    string
}

// NewConsole returns the console of a namespace's VMI. Both names must be valid ones.
func NewConsole(config *rest.Config, namespace, name string) (Console, error) {
	config = rest.CopyConfig(config)
	// HTTP/2 has no upgrades.
	config.NextProtos = []string{"http/1.1"}
	client, err := rest.HTTPClientFor(config)
	url := fmt.Sprintf("%s/apis/subresources.kubevirt.io/v1/namespaces/%s/virtualmachineinstances/%s/vnc", strings.TrimSuffix(config.Host, "/"), namespace, name)
	return Console{client, url}, err
}

func (c Console) dial(ctx context.Context) (net.Conn, error) {
	bounded, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, response, err := websocket.Dial(bounded, c.url, &websocket.DialOptions{HTTPClient: c.client, Subprotocols: []string{"plain.kubevirt.io"}}) //nolint:bodyclose // Dial closes it.
	if err != nil && response != nil && response.Body != nil {
		text, _ := io.ReadAll(response.Body) // Dial has read the start of it into memory.
		err = fmt.Errorf("the API answers %s: %s", response.Status, strings.Join(strings.Fields(string(text)), " "))
	}
	if err != nil {
		return nil, fmt.Errorf("open the console: %w", err)
	}
	return websocket.NetConn(ctx, conn, websocket.MessageBinary), nil
}

// Check finds out whether the console can be opened.
func (c Console) Check(ctx context.Context) error {
	conn, err := c.dial(ctx)
	if err == nil {
		conn.Close()
	}
	return err
}

// Serve relays the listener's clients until ctx is done, if they are this user's. It tells failed of those that it cannot.
func (c Console) Serve(ctx context.Context, listener net.Listener, failed func(error)) error {
	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	context.AfterFunc(ctx, func() { listener.Close() })
	for {
		client, err := listener.Accept()
		if ctx.Err() != nil {
			return nil // The listener was closed on purpose.
		} else if err != nil {
			return err
		}
		wg.Go(func() {
			if err := checkUser(client); err != nil {
				client.Close()
				failed(err)
			} else if err := c.relay(ctx, client); err != nil && ctx.Err() == nil {
				failed(err)
			}
		})
	}
}

// relay ends when either side does, for whatever reason.
func (c Console) relay(ctx context.Context, client net.Conn) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { client.Close() })
	screen, err := c.dial(ctx)
	if err != nil {
		return err
	}
	defer screen.Close()
	go func() {
		defer cancel()
		_, _ = io.Copy(screen, client)
	}()
	_, _ = io.Copy(client, screen)
	return nil
}

// WhileAlive returns a context that ends with a process.
func WhileAlive(ctx context.Context, pid int) (context.Context, context.CancelFunc, error) {
	// Unlike its number, this handle cannot come to mean another process.
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("watch process %d: %w", pid, err)
	}
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		defer func() { _ = unix.Close(fd) }()
		for ctx.Err() == nil {
			if n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 1000); n > 0 || err != nil && !errors.Is(err, unix.EINTR) {
				return
			}
		}
	}()
	return ctx, cancel, nil
}

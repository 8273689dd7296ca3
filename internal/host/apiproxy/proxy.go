// Package apiproxy is the loopback endpoint through which a node reaches a
// living API server. It relays TCP and never looks inside. It makes no probes
// of its own, so it costs nothing when idle and leaves no failed handshakes in
// the servers' logs.
package apiproxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// dialTimeout leaves room for one lost SYN.
	dialTimeout = 2 * time.Second
	// silenceLimit is how long a server may leave data or keep-alives unanswered.
	silenceLimit = 5 * time.Second
	acceptPause  = 100 * time.Millisecond
)

// Serve relays each connection on listen to the first server in backendsFile
// that accepts it. It returns nil once ctx has ended.
func Serve(ctx context.Context, listen, backendsFile, avoidFile string, log *slog.Logger) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", listen)
	if err != nil {
		return fmt.Errorf("start the API proxy: %w", err)
	}
	serve(ctx, listener, backendsFile, avoidFile, log)
	return nil
}

func serve(ctx context.Context, listener net.Listener, backendsFile, avoidFile string, log *slog.Logger) {
	p := &proxy{self: listener.Addr().String(), file: backendsFile, log: log, open: map[net.Conn]string{}}
	p.candidates() // Gives a good list to fall back on.
	context.AfterFunc(ctx, func() { _ = listener.Close() })

	var relays sync.WaitGroup
	defer relays.Wait()
	relays.Go(func() {
		if err := p.followAvoided(ctx, avoidFile); err != nil {
			log.Warn("servers that are not ready will not be passed over", "error", err)
		}
	})
	for ctx.Err() == nil {
		client, err := listener.Accept()
		if err == nil {
			relays.Go(func() { p.relay(ctx, client) })
		} else if ctx.Err() == nil {
			// Most likely descriptors have run out, which passes.
			p.note("cannot accept connections", "error", err)
			time.Sleep(acceptPause)
		}
	}
}

type proxy struct {
	self string
	file string
	log  *slog.Logger

	mu       sync.Mutex
	backends Backends
	damaged  bool   // the file could not be used last time
	lastPeer string // tried first, so that a dead peer delays only one connection
	lastNote string
	avoided  []string
	open     map[net.Conn]string // the address of each connection to a server
}

// candidates reads the file anew: that costs far less than the TLS handshake
// that follows, and needs no watcher.
func (p *proxy) candidates() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	backends, err := ReadBackends(p.file)
	if err == nil {
		p.backends = backends
	} else if !p.damaged {
		p.log.Warn("keeping the last good list of API servers", "error", err)
	}
	p.damaged = err != nil
	// The former addresses come last, as another machine may have one by now.
	current := p.backends.inOrder(p.lastPeer)
	avoided := func(address string) bool { return slices.Contains(p.avoided, address) }
	return slices.Concat(
		slices.DeleteFunc(slices.Clone(current), avoided), slices.DeleteFunc(current, func(address string) bool { return !avoided(address) }), p.backends.Former)
}

func (p *proxy) dial(ctx context.Context) (net.Conn, error) {
	dialer := net.Dialer{
		Timeout:         dialTimeout,
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 2 * time.Second, Interval: time.Second},
		Control:         limitSilence,
	}
	failures := errors.New("tried every server")
	for _, address := range p.candidates() {
		if address == p.self {
			continue
		}
		server, err := dialer.DialContext(ctx, "tcp", address)
		if err != nil {
			failures = errors.Join(failures, err)
			continue
		}
		p.mu.Lock()
		if p.open[server] = address; slices.Contains(p.backends.Peers, address) {
			p.lastPeer = address
		}
		p.mu.Unlock()
		p.note("relaying to " + address)
		return server, nil
	}
	return nil, failures
}

func limitSilence(_, _ string, conn syscall.RawConn) error {
	var optionErr error
	err := conn.Control(func(fd uintptr) {
		optionErr = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(silenceLimit.Milliseconds()))
	})
	return errors.Join(err, os.NewSyscallError("setsockopt", optionErr))
}

// note logs changes only, since clients retry many times a second.
func (p *proxy) note(message string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if message != p.lastNote {
		p.lastNote = message
		p.log.Info(message, args...)
	}
}

func (p *proxy) relay(ctx context.Context, client net.Conn) {
	defer client.Close()
	server, err := p.dial(ctx)
	if err != nil {
		p.note("no API server can be reached", "error", err)
		return
	}
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.open, server)
		server.Close()
	}()

	abort := func() { _, _ = client.Close(), server.Close() }
	defer context.AfterFunc(ctx, abort)()
	var directions sync.WaitGroup
	for _, ends := range [][2]net.Conn{{server, client}, {client, server}} {
		directions.Go(func() {
			if forward(ends[0], ends[1]) != nil {
				abort()
			}
		})
	}
	directions.Wait()
}

// forward copies one direction to its end and passes that end on, leaving the
// other direction open.
func forward(to, from net.Conn) error {
	if _, err := io.Copy(to, from); err != nil {
		return err
	}
	if tcp, ok := to.(*net.TCPConn); ok {
		return tcp.CloseWrite()
	}
	return nil
}

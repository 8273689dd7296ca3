package pubsub

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/kubetend/kubetend/internal/base/durable"
)

// Publisher publishes a topic's record.
type Publisher struct {
	topic Topic

	mu      sync.Mutex
	record  []byte
	changed chan struct{} // closed and replaced at each change
}

// NewPublisher returns a publisher that starts with the record in the topic's file, if any.
func NewPublisher(t Topic) *Publisher {
	return &Publisher{topic: t, record: t.ReadFile().Data, changed: make(chan struct{})}
}

// Record returns the record, or nil if there is none.
func (p *Publisher) Record() []byte {
	record, _ := p.current()
	return record
}

func (p *Publisher) current() ([]byte, <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.record, p.changed
}

// Publish replaces the record.
func (p *Publisher) Publish(record []byte) error {
	if len(p.update(record)) > MaxFrame {
		return fmt.Errorf("publish %s: %w", p.topic, errTooLarge)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := durable.WriteFile(p.topic.file(), record, 0o600); err != nil {
		return fmt.Errorf("publish %s: %w", p.topic, err)
	}
	close(p.changed)
	p.record, p.changed = record, make(chan struct{})
	return nil
}

func (p *Publisher) update(record []byte) []byte {
	return frame{verb: update, topic: p.topic.Name, key: recordKey, value: record}.encode()
}

// Serve sends the record to subscribers until ctx is done.
func (p *Publisher) Serve(ctx context.Context) error {
	listener, err := p.listen(ctx)
	if err != nil {
		return fmt.Errorf("serve %s: %w", p.topic, err)
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	serving, cancel := context.WithCancel(ctx)
	defer cancel()
	// Closing the listener removes the socket, which must happen before a successor creates its own.
	wg.Go(func() { <-serving.Done(); listener.Close() })
	for {
		conn, err := listener.Accept()
		if err == nil {
			wg.Go(func() { p.feed(serving, conn) })
			continue
		}
		select {
		case <-ctx.Done():
			return nil
		default:
			return fmt.Errorf("serve %s: %w", p.topic, err)
		}
	}
}

func (p *Publisher) listen(ctx context.Context) (net.Listener, error) {
	socket := p.topic.socket()
	if other, ok := p.topic.subscribe(ctx); ok {
		other.Close()
		return nil, errors.New("another process serves " + socket)
	}
	if err := os.MkdirAll(filepath.Dir(socket), 0o700); err != nil {
		return nil, err
	}
	if err := os.Remove(socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, network, socket)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(socket, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// feed hangs up on a subscriber that asks for something else or does not keep up. It can dial again.
func (p *Publisher) feed(ctx context.Context, conn net.Conn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { conn.Close() })

	wanted := frame{verb: request, topic: p.topic.Name}.encode()
	asked := make([]byte, len(wanted)+1)
	late := time.AfterFunc(ioTimeout, cancel)
	size, err := conn.Read(asked)
	if late.Stop(); err != nil || !bytes.Equal(asked[:size], wanted) {
		return
	}
	// A subscriber says nothing more, so this returns when it has gone.
	go func() { _, _ = conn.Read(asked); cancel() }()

	send := func(packet []byte) bool {
		if conn.SetWriteDeadline(time.Now().Add(ioTimeout)) != nil {
			return false
		}
		_, err := conn.Write(packet)
		return err == nil
	}
	record, changed := p.current()
	ok := send(fmt.Appendf(nil, "%s %s %t", hello, p.topic.Name, p.topic.Persistent)) &&
		(len(record) == 0 || send(p.update(record))) &&
		send(frame{verb: complete, topic: p.topic.Name}.encode())
	for ok {
		select {
		case <-ctx.Done():
			return
		case <-changed:
			record, changed = p.current()
			ok = send(p.update(record))
		}
	}
}

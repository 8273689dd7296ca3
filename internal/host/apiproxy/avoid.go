package apiproxy

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fsnotify/fsnotify"

	"github.com/kubetend/kubetend/internal/base/durable"
)

// Avoid stores the servers that [Serve] uses only if no other takes a connection.
func Avoid(path string, addresses []string) error {
	if len(addresses) == 0 {
		return durable.Remove(path)
	}
	return durable.WriteFile(path, []byte(strings.Join(addresses, "\n")+"\n"), 0o600)
}

// followAvoided keeps p's list in line with the file until ctx is done.
func (p *proxy) followAvoided(ctx context.Context, path string) error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	defer watcher.Close()
	if err := watcher.Add(filepath.Dir(path)); err != nil {
		return err
	}
	for {
		data, _ := os.ReadFile(path) // Without the file, none is avoided.
		p.avoid(strings.Fields(string(data)))
		select {
		case <-ctx.Done():
			return nil
		case <-watcher.Events:
		case err := <-watcher.Errors:
			p.log.Warn("a change of the servers to pass over may have been missed", "error", err)
		}
	}
}

// avoid ends the connections to servers that are new on the list, so that their clients connect again.
func (p *proxy) avoid(addresses []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for server, address := range p.open {
		if slices.Contains(addresses, address) && !slices.Contains(p.avoided, address) {
			server.Close()
		}
	}
	p.avoided = addresses
}

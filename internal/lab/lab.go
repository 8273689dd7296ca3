// Package lab runs Linux hosts on this machine: each a set of namespaces with a
// disk of its own, on a network that leads nowhere else.
//
// Mounts, loop devices, links and namespaces all hang on the lab's processes and
// vanish with them. Only cgroups and the lab's folder need removing.
package lab

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"

	"github.com/kubetend/kubetend/internal/base/release"
)

// The labs that people and tests use. They can run side by side.
const (
	DefaultName = "default"
	TestName    = "test"
)

const maxHosts = 9

// Lab is a handle on a lab, which may or may not be up.
type Lab struct {
	cache Cache
	dir   string
	bin   string
}

// Open returns the lab of the given name. The folder bin holds the programs lab
// and kubetend.
func Open(cache Cache, name, bin string) (*Lab, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("the lab needs root")
	}
	if !regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,19}$`).MatchString(name) {
		return nil, fmt.Errorf("%q cannot name a lab: use up to 20 lower-case letters, digits and hyphens", name)
	}
	return &Lab{cache: cache, dir: cache.Path("labs", name), bin: bin}, nil
}

// Prepared returns nil if everything that a host is made of is there.
func (l *Lab) Prepared() error {
	for _, path := range slices.AppendSeq(append(l.programs(), l.self()), maps.Values(l.served())) {
		if _, err := os.Stat(path); err != nil {
			return fmt.Errorf("the lab is not prepared, run 'make lab': %w", err)
		}
	}
	return nil
}

func (l *Lab) self() string { return filepath.Join(l.bin, "lab") }

func (l *Lab) programs() []string {
	return []string{
		filepath.Join(l.bin, "kubetend"),
		filepath.Join(l.cache.Kubernetes(release.NewestKubernetes), "kubectl"),
	}
}

// served maps paths below a host's /srv to the files of the cache that appear there.
func (l *Lab) served() map[string]string {
	// Those that only some scenarios need are served if they have been prepared.
	files := map[string]string{"released/kubetend": l.cache.Released(), "released/bundle.tar": l.cache.ReleasedBundle()}
	for name, path := range l.cache.Conformance() {
		files["conformance/"+name] = path
	}
	addBundles := func(names ...string) {
		for _, name := range names {
			files["bundles/"+name+".tar"] = l.cache.Bundle(name)
		}
	}
	addBundles(Between()...)
	maps.DeleteFunc(files, func(_, path string) bool { return !exists(path) })
	for _, version := range Versions() {
		addBundles(version, version+K3sBuild)
	}
	addBundles(Default)
	return files
}

// Up boots a number of empty hosts. If that fails, it leaves nothing.
func (l *Lab) Up(ctx context.Context, hosts int) error {
	if hosts < 1 || hosts > maxHosts {
		return fmt.Errorf("a lab has 1 to %d hosts, not %d", maxHosts, hosts)
	}
	if err := l.Prepared(); err != nil {
		return err
	}
	return l.locked(ctx, func() error {
		if _, err := l.switchSocket().pid(ctx); err == nil {
			return errors.New("the lab is already up: 'lab down' removes it")
		}
		if err := l.remove(ctx); err != nil {
			return err
		}
		if err := l.create(ctx, hosts); err != nil {
			return errors.Join(err, l.remove(context.WithoutCancel(ctx)))
		}
		return nil
	})
}

func (l *Lab) create(ctx context.Context, hosts int) error {
	if err := os.Mkdir(l.dir, 0o700); err != nil {
		return err
	}
	if err := l.startSwitch(ctx); err != nil {
		return err
	}
	var group errgroup.Group
	for n := 1; n <= hosts; n++ {
		group.Go(func() error { return l.host(n).create(ctx) })
	}
	return group.Wait()
}

// Down removes the lab, or whatever is left of it.
func (l *Lab) Down(ctx context.Context) error {
	if !exists(l.dir) {
		return nil
	}
	return l.locked(ctx, func() error { return l.remove(ctx) })
}

func (l *Lab) remove(ctx context.Context) error {
	var group errgroup.Group
	for _, h := range l.Hosts() {
		group.Go(func() error { return h.powerCut(ctx) })
	}
	if err := errors.Join(group.Wait(), l.switchSocket().kill(ctx)); err != nil {
		// The folder stays: it says what is still to be removed.
		return err
	}
	return os.RemoveAll(l.dir)
}

// Hosts lists the lab's hosts, running or not.
func (l *Lab) Hosts() []*Host {
	var hosts []*Host
	for n := 1; n <= maxHosts; n++ {
		if h := l.host(n); exists(h.recordFile()) {
			hosts = append(hosts, h)
		}
	}
	return hosts
}

// Host finds a host by its name.
func (l *Lab) Host(name string) (*Host, error) {
	hosts := l.Hosts()
	if len(hosts) == 0 {
		return nil, errors.New("there is no lab: 'lab up' starts one")
	}
	for _, h := range hosts {
		if h.Name == name {
			return h, nil
		}
	}
	return nil, fmt.Errorf("there is no host %q: the last one is %s", name, hosts[len(hosts)-1].Name)
}

// locked keeps changes to one lab from overlapping.
func (l *Lab) locked(ctx context.Context, change func() error) error {
	if err := os.MkdirAll(filepath.Dir(l.dir), 0o700); err != nil {
		return err
	}
	lock := flock.New(l.dir + ".lock")
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); err != nil {
		return fmt.Errorf("wait for another command on this lab: %w", err)
	}
	defer lock.Close()
	return change()
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

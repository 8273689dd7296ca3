// Package labtest gives a test a lab of its own.
package labtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/kubetend/kubetend/internal/base/testdata/testenv"
	"github.com/kubetend/kubetend/internal/lab"
	"github.com/kubetend/kubetend/internal/lab/labtest/vm"
)

// reserve is the part of a test's time that is kept for saving logs and
// removing the lab, neither of which happens once "go test" gives up.
const reserve = 30 * time.Second

// Lab is a running lab. Whatever goes wrong in it fails the test.
type Lab struct {
	t   testing.TB
	ctx context.Context
	lab *lab.Lab
	// vm takes the place of the lab's hosts, if it is not nil.
	vm  *vm.Machine
	bin string
}

// site is what a test's hosts are made of.
type site interface {
	SaveLogs(ctx context.Context, dir string) error
	Down(context.Context) error
}

// Start boots empty hosts, after waiting for any other test's lab to go, and
// removes them when the test ends. A failed test leaves their logs in
// test-logs/TEST/HOST of the checkout.
func Start(t testing.TB, nodes int) *Lab {
	t.Helper()
	l := take(t, func(_ lab.Cache, l *Lab) site { return l.lab })
	l.check(l.lab.Up(l.ctx, nodes))
	return l
}

// take returns a lab that is the test's alone, and has no hosts yet.
func take(t testing.TB, choose func(lab.Cache, *Lab) site) *Lab {
	t.Helper()
	bin := Require(t)
	cache, hosts, err := open(bin)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := withinDeadline(t)
	t.Cleanup(cancel)
	lock := cache.TestLock()
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		t.Fatalf("wait for another test's lab: %v", err)
	}
	t.Cleanup(func() { lock.Close() })

	l := &Lab{t: t, ctx: ctx, lab: hosts, bin: bin}
	chosen := choose(cache, l)
	tearDown := sync.OnceFunc(func() { l.tearDown(chosen) })
	// This is for a test that is stuck outside this package.
	stop := context.AfterFunc(ctx, func() {
		t.Errorf("out of time: the last %v are for saving logs", reserve)
		tearDown()
	})
	t.Cleanup(func() {
		stop()
		cancel()
		tearDown()
	})
	// A test that was killed has left its lab.
	l.check(chosen.Down(ctx))
	return l
}

// Require returns the folder of the programs lab and kubetend. Where no lab can
// run it skips the test, or fails it if KUBETEND_LAB_REQUIRED is set.
func Require(t testing.TB) string {
	t.Helper()
	checkout, err := findCheckout()
	if err != nil {
		t.Fatal(err)
	}
	bin := filepath.Join(checkout, "bin")
	if _, _, err := open(bin); err != nil {
		testenv.Skipf(t, "%v", err)
	}
	return bin
}

func open(bin string) (lab.Cache, *lab.Lab, error) {
	cache, err := lab.DefaultCache()
	if err != nil {
		return "", nil, err
	}
	hosts, err := lab.Open(cache, lab.TestName, bin)
	if err != nil {
		return "", nil, err
	}
	return cache, hosts, hosts.Prepared()
}

func findCheckout() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("lab tests run inside kubetend's checkout")
}

// withinDeadline does not derive from the test's own context, which has ended by
// the time that cleanups want to use the hosts.
func withinDeadline(t testing.TB) (context.Context, context.CancelFunc) {
	// A benchmark has none.
	if test, isTest := t.(*testing.T); isTest {
		if deadline, ok := test.Deadline(); ok {
			return context.WithDeadline(context.Background(), deadline.Add(-reserve))
		}
	}
	return context.WithCancel(context.Background())
}

func (l *Lab) tearDown(hosts site) {
	ctx := context.WithoutCancel(l.ctx)
	if l.t.Failed() {
		dir := filepath.Join(filepath.Dir(l.bin), "test-logs", l.t.Name())
		if err := errors.Join(os.RemoveAll(dir), hosts.SaveLogs(ctx, dir)); err != nil {
			l.t.Error(err)
		}
		l.t.Logf("the hosts' logs are in %s", dir)
	}
	if err := hosts.Down(ctx); err != nil {
		l.t.Error(err)
	}
}

func (l *Lab) check(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}

// In returns the same lab for a subtest, so that failures are the subtest's.
func (l *Lab) In(t testing.TB) *Lab {
	sub := *l
	sub.t = t
	return &sub
}

// Context ends with the test, or when its time is nearly up.
func (l *Lab) Context() context.Context { return l.ctx }

// Host returns a host by its number, counting from 1.
func (l *Lab) Host(n int) *Host {
	l.t.Helper()
	name := fmt.Sprintf("n%d", n)
	if l.vm != nil && n == 1 {
		return &Host{Name: name, Address: vm.Address, lab: l, machine: l.vm}
	}
	host := l.namespaces(name)
	address, err := host.Address()
	l.check(err)
	return &Host{Name: name, Address: address.String(), lab: l, machine: namespaces{Host: host, bin: l.bin}}
}

func (l *Lab) namespaces(name string) *lab.Host {
	l.t.Helper()
	host, err := l.lab.Host(name)
	l.check(err)
	return host
}

// Heal ends every partition.
func (l *Lab) Heal() {
	l.t.Helper()
	l.check(l.lab.Heal(l.ctx))
}

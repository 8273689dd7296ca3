package service

import (
	"net"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"
)

func TestNotifier(t *testing.T) {
	for _, socket := range []string{filepath.Join(t.TempDir(), "notify"), "@kubetend-test-" + strconv.Itoa(os.Getpid())} {
		variables := map[string]string{"NOTIFY_SOCKET": socket, "WATCHDOG_USEC": "60000000", "WATCHDOG_PID": strconv.Itoa(os.Getpid())}
		for name, value := range variables {
			t.Setenv(name, value)
		}
		n, err := TakeNotifier()
		if err != nil || n.Watchdog != time.Minute {
			t.Fatalf("got %+v, %v", n, err)
		}
		for name := range variables {
			if os.Getenv(name) != "" {
				t.Errorf("children would inherit %s", name)
			}
		}
		if n.Notify("READY=1") == nil {
			t.Error("nothing listens, and that is no error")
		}
		// The second is systemd after it has opened its socket anew.
		for _, want := range []string{"READY=1", "WATCHDOG=1"} {
			listener, err := net.ListenPacket("unixgram", socket)
			check(t, err)
			check(t, n.Notify(want))
			got := make([]byte, 100)
			size, _, err := listener.ReadFrom(got)
			if string(got[:size]) != want {
				t.Errorf("got %q, %v; want %q", got[:size], err, want)
			}
			check(t, listener.Close())
			check(t, os.RemoveAll(socket))
		}
	}
}

func TestNotifierWithoutSystemd(t *testing.T) {
	t.Setenv("NOTIFY_SOCKET", "")
	t.Setenv("WATCHDOG_USEC", "")
	n, err := TakeNotifier()
	if err != nil || n.Watchdog != 0 {
		t.Fatalf("got %+v, %v", n, err)
	}
	check(t, n.Notify("READY=1"))
}

package service

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// Notifier speaks to systemd for the daemon. The zero value has nobody to tell.
type Notifier struct {
	socket string
	// Watchdog is how long systemd waits for a sign of life, or 0 if it wants none.
	Watchdog time.Duration
}

// TakeNotifier moves systemd's variables out of the environment, so that no
// program that the daemon runs speaks in its name.
func TakeNotifier() (Notifier, error) {
	watchdog, err := daemon.SdWatchdogEnabled(true)
	n := Notifier{socket: os.Getenv("NOTIFY_SOCKET"), Watchdog: watchdog}
	if err := errors.Join(err, os.Unsetenv("NOTIFY_SOCKET")); err != nil {
		return Notifier{}, fmt.Errorf("read systemd's variables: %w", err)
	}
	return n, nil
}

// Notify sends an assignment of sd_notify(3), such as READY=1.
func (n Notifier) Notify(assignment string) error {
	if n.socket == "" {
		return nil
	}
	// A connection that was kept would not outlast systemd's own upgrade.
	conn, err := net.DialUnix("unixgram", nil, &net.UnixAddr{Name: n.socket, Net: "unixgram"})
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetWriteDeadline(time.Now().Add(10 * time.Second)); err != nil {
		return err
	}
	_, err = conn.Write([]byte(assignment))
	return err
}

//go:build lab && e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

// The lab has neither OpenRC nor systemd. These stand in for the first, and give
// the daemon the second's socket and watchdog.
const (
	openRCRun = `#!/bin/sh
. "$1"
NOTIFY_SOCKET=/run/notify WATCHDOG_USEC=400000 setsid /usr/sbin/supervise-daemon $command $command_args </dev/null >/dev/null 2>&1 &
`
	superviseDaemon = `#!/bin/sh
trap 'touch /run/retired; kill $!' TERM
"$@" &
wait || wait
`
	notifySocket = `#!/usr/bin/perl
use Socket;
$| = 1;
socket(S, AF_UNIX, SOCK_DGRAM, 0) and bind(S, pack_sockaddr_un("/run/notify")) or die $!;
print "$_\n" while defined recv(S, $_, 4096, 0);
`
)

func TestTheHostsInit(t *testing.T) {
	story(t, labtest.Start(t, 1),
		chapter{"up enables and starts a script under OpenRC", func(h host) {
			h.WriteFile("/usr/sbin/openrc-run", openRCRun, 0o755)
			h.WriteFile("/usr/sbin/supervise-daemon", superviseDaemon, 0o755)
			h.WriteFile("/root/listen", notifySocket, 0o755)
			h.sh("mkdir /run/openrc; touch /run/openrc/softlevel; setsid /root/listen </dev/null >/run/notified 2>&1 &")
			h.await("socket", "stat", "/run/notify")
			h.Must("kubetend", "up", "--bundle", bundle)
			h.want(h.Run("cat", "/etc/runlevels/default/kubetend"), 0, "\ncommand=/usr/bin/kubetend\n")
			if h.changed("up") {
				h.t.Error("a second up has changed something")
			}
		}},
		chapter{"the daemon reports its state and feeds the watchdog", func(h host) {
			h.equal("the first message", h.sh("head -1 /run/notified"), "READY=1")
			h.want(h.Run("cat", "/run/notified"), 0, "STATUS=working: init/start-kubelet\n")
			h.await("STATUS=ready", "sh", "-c", "grep STATUS /run/notified | tail -1")
			beats := func() int { return strings.Count(h.sh("cat /run/notified"), "WATCHDOG=1") }
			before := beats()
			h.eventually("more beats", func() error {
				if now := beats(); now < before+3 {
					return fmt.Errorf("%d after %d", now, before)
				}
				return nil
			})
		}},
		chapter{"reset ends the supervisor and removes the script", func(h host) {
			h.want(h.Run("ls", "/run/retired"), 2)
			h.Must("kubetend", "reset", "--yes")
			h.await("/run/retired", "sh", "-c", "ls /run/retired 2>/dev/null")
			h.empty("the service's files", h.sh("find /etc/init.d /etc/runlevels -name kubetend"))
			h.wantGone()
		}},
	)
}

package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/addon"
	"github.com/kubetend/kubetend/internal/artifact/testdata/world"
	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
)

// crowded has more of everything than a screen holds, and what is wrong comes last.
func crowded() control.Status {
	const amount = 500
	s := control.Status{State: lifecycle.Degraded, Name: "edge-01", Cluster: &cluster.MemberStatus{}}
	for i := range amount {
		s.Components = append(s.Components, control.Component{Name: fmt.Sprint("probe-", i), Healthy: i < amount-1})
		s.Cluster.Members = append(s.Cluster.Members, cluster.Member{Name: fmt.Sprint("node-", i), Ready: i < amount-1})
		s.Addons = append(s.Addons, addon.Status{Name: fmt.Sprint("addon-", i), Standing: addon.Standing{State: addon.Ready}})
		s.Problems = append(s.Problems, problem.Problem{Code: "swap", Severity: problem.Warning, Message: "swap is on"})
	}
	s.Addons[amount-1].State = addon.Failed
	s.Problems[amount-1] = problem.Problem{Code: "ports", Severity: problem.Error, Message: "taken\x1b]0;title\a"}
	return s
}

// startWatch returns a function that waits for the command's end, which has to be a good one.
func startWatch(ctx context.Context, t *testing.T, in io.Reader, out io.WriteCloser, args ...string) (wait func()) {
	var stderr strings.Builder
	status := make(chan int)
	go func() {
		code := Run(ctx, append([]string{"status", "--watch"}, args...), in, out, &stderr)
		out.Close()
		status <- code
	}()
	return func() {
		if code := <-status; code != exitOK {
			t.Errorf("exit status %d: %s", code, &stderr)
		}
	}
}

// readUntil returns what r yields until that has had each text.
func readUntil(t *testing.T, r *os.File, texts ...string) (seen string) {
	t.Helper()
	world.Must(0, r.SetReadDeadline(time.Now().Add(time.Minute)))
	buffer := make([]byte, 4096)
	for _, text := range texts {
		for !strings.Contains(seen, text) {
			n, err := r.Read(buffer)
			if seen += string(buffer[:n]); err != nil {
				t.Fatalf("%v before %q in %q", err, text, seen)
			}
		}
	}
	return seen
}

func openTerminal(t *testing.T) (keyboard, tty *os.File, resize func(columns, rows uint16)) {
	fd := world.Must(unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK, 0))
	keyboard = os.NewFile(uintptr(fd), "ptmx")
	t.Cleanup(func() { keyboard.Close() })
	world.Must(0, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	tty = world.Must(os.OpenFile(fmt.Sprint("/dev/pts/", world.Must(unix.IoctlGetInt(fd, unix.TIOCGPTN))), os.O_RDWR|unix.O_NOCTTY, 0))
	return keyboard, tty, func(columns, rows uint16) {
		world.Must(0, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: columns, Row: rows}))
		world.Must(0, unix.Kill(os.Getpid(), unix.SIGWINCH))
	}
}

func TestWatchOnATerminal(t *testing.T) {
	if !onEmptyHost(t) {
		return
	}
	foundNode()
	startDaemon(t, always(crowded()), "the-notice")
	t.Setenv("TERM", "xterm")
	for _, noColor := range []string{"", "yes"} {
		t.Setenv("NO_COLOR", noColor)
		keyboard, tty, resize := openTerminal(t)
		resize(80, 24)
		wait := startWatch(t.Context(), t, tty, tty)
		seen := readUntil(t, keyboard, "DEGRADED", `taken\x1b]0;title\a`, "probe-499", "node-499", "addon-499", "admin.conf", "manual.tar.zst", "the-notice")
		if coloured := regexp.MustCompile("\x1b\\[[0-9;]*[1-9]m").MatchString(seen); coloured != (noColor == "") || strings.Contains(seen, "\x1b]0;") || strings.Contains(seen, "probe-30") {
			t.Errorf("NO_COLOR=%s: %q", noColor, seen)
		}
		resize(120, 120)
		readUntil(t, keyboard, "probe-30")
		fmt.Fprint(keyboard, "q")
		readUntil(t, keyboard, "\x1b[?1049l") // back to the screen that was there
		wait()
	}
}

func TestWatchAsText(t *testing.T) {
	if !onEmptyHost(t) {
		return
	}
	foundNode()
	daemon := startDaemon(t, always(control.Status{State: lifecycle.Ready}), "earlier")
	printed, stdout, err := os.Pipe()
	world.Must(0, err)
	ctx, interrupt := context.WithCancel(t.Context())
	wait := startWatch(ctx, t, nil, stdout)
	seen := readUntil(t, printed, "earlier", "2/2 valid", "1 on this host", "ready")
	daemon.log.Publish(event.Event{Type: event.Notice, Message: "later\x1b[2J"})
	if next := readUntil(t, printed, `later\x1b[2J`); strings.Contains(next, "State:") || strings.Contains(seen+next, "\x1b") {
		t.Errorf("got %q, and then %q", seen, next)
	}
	interrupt()
	wait()
}

func TestWatchOutlastsTheDaemon(t *testing.T) {
	if !onEmptyHost(t) {
		return
	}
	foundNode()
	first := startDaemon(t, always(control.Status{State: lifecycle.Ready}), "a", "b")
	printed, stdout := io.Pipe()
	ctx, interrupt := context.WithCancel(t.Context())
	wait := startWatch(ctx, t, nil, stdout, "-o", "json")
	lines := bufio.NewReader(printed)
	var notices []string
	await := func(state, notice string) {
		for {
			var v struct {
				State, BackupsError   string
				Certificates, Backups []struct{}
				Events                []struct{ Message string }
			}
			line := world.Must(lines.ReadBytes('\n'))
			if err := json.Unmarshal(line, &v); err != nil || v.BackupsError != "not read yet" && (len(v.Certificates) != 2 || len(v.Backups) != 1) {
				t.Fatalf("%s: %v", line, err)
			}
			for _, e := range v.Events {
				notices = append(notices, e.Message)
			}
			if v.State == state && slices.Contains(notices, notice) {
				return
			}
		}
	}
	await("ready", "b")
	first.log.Publish(event.Event{Type: event.Notice, Message: "c"})
	await("ready", "c")
	world.Must(0, first.stop())
	await("down", "c")
	startDaemon(t, always(control.Status{State: lifecycle.Stopped}), "d")
	await("stopped", "d")
	if got := strings.Join(notices, ""); got != "abcd" {
		t.Errorf("the events are %s", got)
	}
	interrupt()
	wait()
}

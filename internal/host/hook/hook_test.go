package hook

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
)

func TestMain(m *testing.M) {
	syscall.Umask(0o022)
	if len(os.Args) == 3 && os.Args[1] == "daemon" {
		_ = Hook{Path: os.Args[2]}.Run(context.Background(), "operator", time.Minute, io.Discard)
		return
	}
	os.Exit(m.Run())
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func script(t *testing.T, body string) Hook {
	path := filepath.Join(t.TempDir(), "10-db")
	check(t, os.WriteFile(path, []byte("#!/bin/sh\n"+body+"\n"), 0o755))
	return Hook{Name: "required/10-db", Path: path, Required: true}
}

// background is a script's way to start a process that ignores TERM, and to tell its PID.
const background = `(trap '' TERM; exec sh -c 'echo $$ >"$0.pid"; exec sleep 60' "$0") &`

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func backgroundPID(t *testing.T, h Hook) (pid int) {
	eventually(t, "the background process", func() bool {
		data, _ := os.ReadFile(h.Path + ".pid")
		pid, _ = strconv.Atoi(strings.TrimSpace(string(data)))
		return pid > 0
	})
	return pid
}

func lives(pid int) bool {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func wantFailure(t *testing.T, err error, message, evidence string) {
	t.Helper()
	p, ok := errors.AsType[*problem.Problem](err)
	if !ok || p.Code != CodeHookFailed || !strings.Contains(p.Message, message) || !strings.Contains(p.Evidence, evidence) {
		t.Errorf("got %#v, want %q with %q", err, message, evidence)
	}
}

func TestList(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "hooks.d")
	if hooks, err := List(dir); hooks != nil || err != nil {
		t.Fatalf("missing folder: %v, %v", hooks, err)
	}
	check(t, os.MkdirAll(dir+"/required/folder", 0o755))
	for _, name := range []string{"20-b", "10-a.sh", "required/90-z", ".hidden", "10-a~", "#10-a#", "required/90-z.dpkg-old", "a.rpmsave"} {
		check(t, os.WriteFile(filepath.Join(dir, name), nil, 0o755))
	}
	for _, name := range []string{"README", "required/50-plain"} {
		check(t, os.WriteFile(filepath.Join(dir, name), nil, 0o644))
	}
	check(t, os.Symlink("gone", dir+"/30-broken"))
	var want []Hook
	for i, name := range []string{"required/50-plain", "required/90-z", "10-a.sh", "20-b", "30-broken"} {
		want = append(want, Hook{Name: name, Path: filepath.Join(dir, name), Required: i < 2})
	}
	if got, err := List(dir); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestListOfSeveralFolders(t *testing.T) {
	own, other := t.TempDir(), t.TempDir()
	for _, dir := range []string{own, other} {
		check(t, os.Mkdir(dir+"/required", 0o755))
		check(t, os.WriteFile(dir+"/required/b", nil, 0o755))
		check(t, os.WriteFile(dir+"/a", nil, 0o755))
	}
	want := []Hook{
		{"required/b", own + "/required/b", true}, {other + "/required/b", other + "/required/b", true},
		{"a", own + "/a", false}, {other + "/a", other + "/a", false},
	}
	if got, err := List(own, other, own); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestEnvironment(t *testing.T) {
	t.Setenv("SECRET", "leaked")
	var log strings.Builder
	check(t, script(t, `echo "$KUBETEND_REASON $KUBETEND_HOOK $(pwd) $SECRET" >&2`).Run(t.Context(), "operator", time.Minute, &log))
	if log.String() != "operator required/10-db / \n" {
		t.Errorf("log: %q", log.String())
	}
}

func TestFailureHasEvidenceEvenOnAFullDisk(t *testing.T) {
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	check(t, err)
	defer full.Close()
	err = script(t, "seq 100000; echo no database; exit 3").Run(t.Context(), "operator", time.Minute, full)
	wantFailure(t, err, "hook required/10-db failed: exit status 3", "100000\nno database")
}

func TestRefusals(t *testing.T) {
	for _, tc := range []struct {
		message string
		spoil   func(path string) error
	}{
		{"not executable", func(path string) error { return os.Chmod(path, 0o644) }},
		{"other than root", func(path string) error { return os.Chmod(path, 0o775) }},
		{"other than root", func(path string) error { return os.Chmod(filepath.Dir(path), 0o777) }},
		{"cannot be read", os.Remove},
		{"could not be started", func(path string) error { return os.WriteFile(path, []byte("#!/bin/sh\r\necho ran\r\n"), 0o755) }},
	} {
		h := script(t, "echo ran")
		check(t, tc.spoil(h.Path))
		var log strings.Builder
		wantFailure(t, h.Run(t.Context(), "operator", time.Minute, &log), tc.message, "")
		if log.Len() > 0 {
			t.Errorf("%s: it ran", tc.message)
		}
	}
}

func TestTimeoutEscalatesToKill(t *testing.T) {
	err := script(t, "trap '' TERM; sleep 60").Run(t.Context(), "operator", 500*time.Millisecond, io.Discard)
	wantFailure(t, err, "did not finish within 500ms", "signal: ")
}

func TestCancellationEndsTheGroup(t *testing.T) {
	h := script(t, "trap 'echo asked; exit' TERM; "+background+" wait")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var log strings.Builder
	done := make(chan error)
	go func() { done <- h.Run(ctx, "operator", time.Minute, &log) }()
	pid := backgroundPID(t, h)
	cancel()
	if err := <-done; !errors.Is(err, context.Canceled) || log.String() != "asked\n" {
		t.Errorf("got %v, log %q", err, log.String())
	}
	eventually(t, "the group to end", func() bool { return !lives(pid) })
}

func TestABackgroundProcessNeitherHangsTheHookNorDies(t *testing.T) {
	h := script(t, background)
	check(t, h.Run(t.Context(), "operator", 30*time.Second, io.Discard))
	pid := backgroundPID(t, h)
	if !lives(pid) {
		t.Fatal("it was killed")
	}
	check(t, syscall.Kill(pid, syscall.SIGKILL))
}

func TestTheGroupDiesWithTheDaemon(t *testing.T) {
	const untilTied = "until [ $(($(sed -n 's/^flags://p' /proc/$$/fdinfo/3) & 020000)) != 0 ]; do :; done; " // O_ASYNC
	h := script(t, untilTied+background+" wait")
	daemon := exec.Command(os.Args[0], "daemon", h.Path)
	check(t, daemon.Start())
	pid := backgroundPID(t, h)
	check(t, daemon.Process.Kill())
	_ = daemon.Wait()
	eventually(t, "the group to end", func() bool { return !lives(pid) })
}

package logfile

import (
	"bufio"
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
)

func write(t *testing.T, path, text string, flag int) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flag, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if _, err := f.WriteString(text); err != nil {
		t.Fatal(err)
	}
}

func TestTail(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	long := strings.Repeat("x", 2*maxRead)
	for i, tc := range []struct {
		text  string
		lines int
		want  string
	}{
		{"", 3, ""},
		{"a\nb\nc\n", 2, "b\nc\n"},
		{"a\nb\nc", 1, "c"},
		{"a\n\nc\n", 9, "a\n\nc\n"},
		{"a\nb", 0, ""},
		{long + "\nlast\n", 5, "last\n"},
		{long, 1, long[:maxRead]},
	} {
		write(t, path, tc.text, os.O_TRUNC)
		if got, err := Tail(path, tc.lines); err != nil || got != tc.want {
			t.Errorf("case %d: got %.40q, %v", i, got, err)
		}
	}
}

func TestFollow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "log")
		write(t, path, "old\nrecent\n", 0)
		ctx, cancel := context.WithCancel(t.Context())
		r, w := io.Pipe()
		go func() { w.CloseWithError(Follow(ctx, path, 1, w)) }()
		lines := bufio.NewScanner(r)
		expect := func(want string) {
			t.Helper()
			if lines.Scan(); lines.Text() != want || lines.Err() != nil {
				t.Fatalf("got %q, %v; want %q", lines.Text(), lines.Err(), want)
			}
			synctest.Wait()
		}
		expect("recent")
		write(t, path, "appended\n", os.O_APPEND)
		expect("appended")
		write(t, path, "truncated\n", os.O_TRUNC)
		expect("truncated")
		if err := os.Rename(path, path+".1"); err != nil {
			t.Fatal(err)
		}
		write(t, path, "in a file that replaced it\n", 0)
		expect("in a file that replaced it")
		cancel()
		expect("")
	})
}

func TestRotate(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	write(t, path, "0123456789", 0)
	if rotated, err := Rotate(path, 10); rotated || err != nil {
		t.Fatalf("within the limit: %v, %v", rotated, err)
	}
	rotated, err := Rotate(path, 4)
	if kept, _ := os.ReadFile(path + ".1"); !rotated || err != nil || string(kept) != "6789" {
		t.Fatalf("got %v, %v, %q", rotated, err, kept)
	}

	path += "-full"
	write(t, path, "0123456789", 0)
	if err := os.Symlink("/dev/full", path+".1"); err != nil {
		t.Fatal(err)
	}
	rotated, err = Rotate(path, 4)
	if left, _ := os.ReadFile(path); !rotated || err == nil || len(left) > 0 {
		t.Fatalf("on a full disk: %v, %v, %q", rotated, err, left)
	}
}

func TestExcerpt(t *testing.T) {
	usage := "Usage:\n  prog [flags]\n" + strings.Repeat("      --flag string   Error: is only a word here\n", 300)
	chatter := strings.Repeat("I0101 10:00:00.000000 1 a.go:1] fine\n", 30)
	const (
		flagError = "Error: unknown flag: --bogus"
		failed    = `E0101 10:00:00.000000 1 run.go:72] "command failed" err="no config"`
		klogError = "E0101 10:00:00.000000 1 a.go:1] no route"
		etcd      = `{"level":"fatal","msg":"discovery failed"}`
	)
	for name, tc := range map[string]struct{ text, want string }{
		"empty":           {"\n", ""},
		"before usage":    {flagError + "\n" + usage, flagError},
		"after usage":     {usage + flagError + "\n", flagError},
		"flag package":    {"flag provided but not defined: -x\n" + usage, "flag provided but not defined: -x"},
		"command failed":  {klogError + "\n" + failed + "\n" + chatter, failed},
		"panic":           {chatter + "panic: boom\n\ngoroutine 1:\n" + strings.Repeat("\tmain.go:1\n", 50), "panic: boom"},
		"etcd":            {`{"level":"info"}` + "\n" + etcd + "\n", etcd},
		"container log":   {"2026-01-01T10:00:00.1Z stderr F " + flagError + "\n2026-01-01T10:00:00.1Z stderr F Usage:\n", flagError},
		"recent error":    {chatter + klogError + "\nnoise\nlast word\n", klogError + "\nlast word"},
		"old error":       {klogError + "\n" + chatter + "1\n2\n3\n4\n5\n", "1\n2\n3\n4\n5"},
		"terminal escape": {"a\x1b[2Jb\xff\r\n", "a [2Jb?"},
		"long line":       {strings.Repeat("a", 9000) + "z", strings.Repeat("a", 500) + " ... " + strings.Repeat("a", 499) + "z"},
	} {
		if got := Excerpt(tc.text); got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

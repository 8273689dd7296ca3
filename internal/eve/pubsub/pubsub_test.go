package pubsub

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// The frames in these tests are spelled out, as EVE sends them.
const global = "Z2xvYmFs"

func updateOf(record string) string {
	return "update Info " + global + " " + base64.StdEncoding.EncodeToString([]byte(record))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newTopic(t *testing.T) Topic {
	// A socket's path is short, and t.TempDir has the test's name in it.
	root, err := os.MkdirTemp("", "pubsub")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(root)) })
	must(t, os.MkdirAll(root+"/run/agent", 0o700))
	return Topic{Root: root, Agent: "agent", Name: "Info"}
}

func background(t *testing.T, run func(context.Context)) {
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	wg.Go(func() { run(t.Context()) })
}

// follow returns a function that waits for the next reading that differs.
func follow(t *testing.T, topic Topic) func(want string) {
	readings, last := make(chan string, 100), ""
	background(t, func(ctx context.Context) {
		topic.Follow(ctx, 5*time.Millisecond, func(r Reading) {
			now := "late"
			switch {
			case r.Err != nil:
				now = "error: " + r.Err.Error()
			case r.Absent:
				now = "absent"
			case r.Data != nil:
				now = "data: " + string(r.Data)
			}
			if now != last {
				last = now
				readings <- now
			}
		})
	})
	return func(want string) {
		t.Helper()
		select {
		case got := <-readings:
			if !strings.Contains(got, want) {
				t.Fatalf("read %q, want %q", got, want)
			}
		case <-time.After(time.Minute):
			t.Fatalf("no reading came, want %q", want)
		}
	}
}

func send(t *testing.T, conn net.Conn, packets ...string) {
	t.Helper()
	for _, packet := range packets {
		_, err := conn.Write([]byte(packet))
		must(t, err)
	}
}

func expect(t *testing.T, conn net.Conn, packets ...string) {
	t.Helper()
	must(t, conn.SetReadDeadline(time.Now().Add(time.Minute)))
	for _, want := range packets {
		buffer := make([]byte, MaxFrame)
		size, err := conn.Read(buffer)
		if got := string(buffer[:size]); got != want {
			t.Fatalf("got %q (%v), want %q", got, err, want)
		}
	}
}

func TestFollowASocket(t *testing.T) {
	topic := newTopic(t)
	listener, err := net.Listen("unixpacket", topic.Root+"/run/agent/Info.sock")
	must(t, err)
	defer listener.Close()
	accept := func() net.Conn {
		conn, err := listener.Accept()
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		expect(t, conn, "request Info")
		return conn
	}
	next := follow(t, topic)

	conn := accept()
	send(t, conn, "hello Info false", updateOf(`{"a":1}`), "complete Info", "restarted Info 1")
	next(`data: {"a":1}`)
	send(t, conn, "delete Info b3RoZXI=", "delete Other "+global, "novelty Info", updateOf(`{"a":2}`))
	next(`data: {"a":2}`)
	send(t, conn, "delete Info "+global)
	next("absent")
	send(t, conn, "update Info "+global+" !")
	next("error: a frame with update")

	send(t, accept(), "hello Info", updateOf(strings.Repeat("x", MaxFrame)))
	next("over the limit")

	// Neither a publisher that has nothing yet nor one that dies has deleted anything.
	conn = accept()
	send(t, conn, "hello Info false", "complete Info")
	next("late")
	send(t, conn, updateOf(`{"a":3}`))
	next(`data: {"a":3}`)
	conn.Close()
	next("late")
}

func TestFollowAFile(t *testing.T) {
	topic := newTopic(t)
	topic.Persistent = true
	file := topic.Root + "/persist/status/agent/Info/global.json"
	put := func(create func(path string) error) {
		must(t, create(file+".new"))
		must(t, os.Rename(file+".new", file))
	}
	write := func(text string) { put(func(path string) error { return os.WriteFile(path, []byte(text), 0o600) }) }
	next := follow(t, topic)
	next("late")
	must(t, os.MkdirAll(filepath.Dir(file), 0o700))
	next("absent")
	write("")
	next("data: ")
	write("{}")
	next("data: {}")
	write(strings.Repeat(" ", MaxFile+1))
	next("over the limit")
	put(func(path string) error { return syscall.Mkfifo(path, 0o600) })
	next("not a regular file")
	must(t, os.Remove(file))
	next("absent")
}

func TestPublish(t *testing.T) {
	topic := newTopic(t)
	must(t, NewPublisher(topic).Publish([]byte("old")))
	must(t, os.WriteFile(topic.socket(), nil, 0o600)) // as a publisher that was killed leaves one
	p := NewPublisher(topic)
	background(t, func(ctx context.Context) {
		if err := p.Serve(ctx); err != nil {
			t.Error(err)
		}
	})
	dial := func() net.Conn {
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
			conn, err := net.Dial("unixpacket", topic.socket())
			if err == nil {
				t.Cleanup(func() { conn.Close() })
				return conn
			}
			if time.Now().After(deadline) {
				t.Fatal(err)
			}
		}
	}

	conn := dial()
	send(t, conn, "request Info")
	expect(t, conn, "hello Info false", updateOf("old"), "complete Info")
	if err := p.Publish(make([]byte, MaxFrame)); err == nil {
		t.Error("a record that no frame can hold was published")
	}
	must(t, p.Publish([]byte("new")))
	expect(t, conn, updateOf("new"))
	if data, _ := os.ReadFile(topic.Root + "/run/agent/Info/global.json"); string(data) != "new" {
		t.Errorf("the file holds %q", data)
	}

	conn = dial()
	send(t, conn, "request Infos")
	expect(t, conn, "")
	if err := NewPublisher(topic).Serve(t.Context()); !strings.Contains(fmt.Sprint(err), "another process") {
		t.Errorf("a second publisher got %v", err)
	}
}

func FuzzFrame(f *testing.F) {
	for _, seed := range []string{
		"", "hello", "hello Info true", "complete Info", "restarted Info 2", "delete Info " + global, "delete Info",
		updateOf(`{"a":1}`), updateOf(""), "update Info " + global, "update Info = =", "update  Info  a  b",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		first, err := parseFrame(packet)
		if err != nil {
			return
		}
		again, err := parseFrame(first.encode())
		if err != nil || again.verb != first.verb || again.topic != first.topic || again.key != first.key || !bytes.Equal(again.value, first.value) {
			t.Errorf("%q is %+v, and after encoding %+v, %v", packet, first, again, err)
		}
	})
}

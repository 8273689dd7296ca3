package apiproxy

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

// server answers with its name and the request, once that has ended.
func server(t *testing.T, name string) net.Listener {
	l := listen(t)
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			request, _ := io.ReadAll(conn)
			_, _ = io.WriteString(conn, name+string(request))
			conn.Close()
		}
	}()
	return l
}

func startProxy(t *testing.T, b Backends) (address, file string) {
	file = filepath.Join(t.TempDir(), "backends.json")
	check(t, WriteBackends(file, b))
	l := listen(t)
	var serving sync.WaitGroup
	serving.Go(func() { serve(t.Context(), l, file, file+".unready", slog.New(slog.NewTextHandler(t.Output(), nil))) })
	t.Cleanup(serving.Wait)
	return l.Addr().String(), file
}

func dial(t *testing.T, address string) *net.TCPConn {
	conn, err := net.Dial("tcp", address)
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(20*time.Second)))
	return conn.(*net.TCPConn)
}

// expect also proves the half-close: the answer comes only after it.
func expect(t *testing.T, address, want string) {
	t.Helper()
	conn := dial(t, address)
	_, _ = io.WriteString(conn, "?")
	_ = conn.CloseWrite()
	if got, err := io.ReadAll(conn); string(got) != want || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %q, %v; want %q", got, err, want)
	}
}

func TestFailoverAndReload(t *testing.T) {
	local, peer, later := server(t, "local"), server(t, "peer"), server(t, "later")
	address, file := startProxy(t, Backends{Local: local.Addr().String(), Peers: []string{peer.Addr().String()}})
	expect(t, address, "local?")
	local.Close()
	expect(t, address, "peer?")
	for _, damage := range []string{"", `{"local":`, "{}", `{"local":"nonsense"}`} {
		check(t, os.WriteFile(file, []byte(damage), 0o600))
		expect(t, address, "peer?")
	}
	check(t, WriteBackends(file, Backends{Local: later.Addr().String(), Peers: []string{address, peer.Addr().String()}}))
	expect(t, address, "later?")
	later.Close()
	peer.Close()
	expect(t, address, "") // And the proxy does not relay to itself.
}

func TestThePeerThatWorkedIsTriedFirst(t *testing.T) {
	got := Backends{Local: "l", Peers: []string{"a", "b", "c"}}.inOrder("b")
	if !slices.Equal(got, []string{"l", "b", "c", "a"}) {
		t.Errorf("got %v", got)
	}
}

func TestBadListsAreNotWritten(t *testing.T) {
	for _, b := range []Backends{{}, {Local: "host"}, {Local: ":6443"}, {Peers: []string{"host:70000"}}} {
		if WriteBackends(filepath.Join(t.TempDir(), "file"), b) == nil {
			t.Errorf("%+v was accepted", b)
		}
	}
}

func TestConnectionsToASilentServerAreClosed(t *testing.T) {
	l := listen(t)
	address, _ := startProxy(t, Backends{Local: l.Addr().String()})
	var clients []net.Conn
	for _, request := range []string{"", "never acknowledged"} {
		client := dial(t, address)
		conn, err := l.Accept()
		check(t, err)
		defer conn.Close()
		// A socket that drops every packet and sends none is like a host without power.
		check(t, conn.(*net.TCPConn).SetKeepAlive(false))
		raw, err := conn.(*net.TCPConn).SyscallConn()
		check(t, err)
		check(t, raw.Control(func(fd uintptr) {
			dropAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
			check(t, unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &dropAll))
		}))
		_, err = io.WriteString(client, request)
		check(t, err)
		clients = append(clients, client)
	}
	for i, client := range clients {
		if _, err := io.ReadAll(client); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("client %d was left hanging", i)
		}
	}
}

func TestAServerThatIsNotReadyIsPassedOver(t *testing.T) {
	local, peer, former := server(t, "local"), server(t, "peer"), server(t, "former")
	address, file := startProxy(t, Backends{Local: local.Addr().String(), Peers: []string{peer.Addr().String()}, Former: []string{former.Addr().String()}})
	expect(t, address, "local?")
	check(t, Avoid(file+".unready", []string{local.Addr().String()}))
	for answer, end := "", time.Now().Add(time.Minute); answer != "peer"; {
		conn := dial(t, address)
		_ = conn.CloseWrite()
		text, _ := io.ReadAll(conn)
		if answer = string(text); conn.Close() != nil || time.Now().After(end) {
			t.Fatalf("still got %q", answer)
		}
	}
	peer.Close()
	expect(t, address, "local?")
	local.Close()
	expect(t, address, "former?")
}

package control

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Listen opens the socket, replacing a dead daemon's. The caller must hold the
// daemon's lock.
func Listen(ctx context.Context, path string) (net.Listener, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return socket{listener, ioTimeout}, nil
}

// socket closes connections from other users, even if the file's mode has been changed.
type socket struct {
	net.Listener
	writeTimeout time.Duration
}

func (s socket) Accept() (net.Conn, error) {
	for {
		conn, err := s.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if unixConn, ok := conn.(*net.UnixConn); ok && isOwner(unixConn) {
			return timedConn{unixConn, s.writeTimeout}, nil
		}
		conn.Close()
	}
}

// timedConn gives each write its own deadline. A deadline for the whole reply would end a stream,
// and a deadline set by a handler would miss net/http's own writes.
type timedConn struct {
	*net.UnixConn
	timeout time.Duration
}

func (c timedConn) Write(p []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(c.timeout)); err != nil {
		return 0, err
	}
	return c.UnixConn.Write(p)
}

func isOwner(conn *net.UnixConn) (owner bool) {
	raw, err := conn.SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) {
		peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		owner = err == nil && int(peer.Uid) == os.Geteuid()
	}) == nil && owner
}

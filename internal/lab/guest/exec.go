package guest

import (
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Command is a program for a host's init to run. Being init's child puts it in
// all of the host's namespaces and cgroups, and keeps the caller out of them.
type Command struct {
	Args []string
	// Env adds to the host's environment.
	Env                   []string
	Stdin, Stdout, Stderr *os.File
	// Signals are passed on to the command's process group.
	Signals <-chan os.Signal
}

// The client sends one byte that carries the three streams, a request, and any
// number of signals. Init answers with a reply. Hanging up kills the command.
type (
	request struct{ Args, Env []string }
	reply   struct {
		Status int
		Error  string
	}
)

const (
	streamCount    = 3
	statusNotFound = 127
)

// Run runs the command through a connection to init, and returns its exit
// status. As in a shell, a command that cannot start has status 127.
func (c Command) Run(conn *net.UnixConn) (int, error) {
	streams := unix.UnixRights(int(c.Stdin.Fd()), int(c.Stdout.Fd()), int(c.Stderr.Fd()))
	if _, _, err := conn.WriteMsgUnix([]byte{0}, streams, nil); err != nil {
		return 0, err
	}
	encoder := gob.NewEncoder(conn)
	if err := encoder.Encode(request{Args: c.Args, Env: c.Env}); err != nil {
		return 0, err
	}
	var answer reply
	done := make(chan error, 1)
	go func() { done <- gob.NewDecoder(conn).Decode(&answer) }()
	for {
		select {
		case sig := <-c.Signals:
			_ = encoder.Encode(sig) // fails only if the command has ended, which done will tell
		case err := <-done:
			if answer.Error != "" {
				fmt.Fprintln(c.Stderr, answer.Error)
			}
			return answer.Status, err
		}
	}
}

func serve(listener net.Listener, c *children) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			status, err := execute(conn.(*net.UnixConn), c)
			answer := reply{Status: status}
			if err != nil {
				answer = reply{Status: statusNotFound, Error: err.Error()}
			}
			_ = gob.NewEncoder(conn).Encode(answer) // a client that has gone needs no answer
		}()
	}
}

func execute(conn *net.UnixConn, c *children) (int, error) {
	decoder := gob.NewDecoder(conn)
	pid, exit, err := startRequested(conn, decoder, c)
	if err != nil {
		return 0, err
	}
	go func() {
		var sig syscall.Signal
		for decoder.Decode(&sig) == nil {
			c.signal(pid, sig)
		}
		c.signal(pid, syscall.SIGKILL)
	}()
	return <-exit, nil
}

func startRequested(conn *net.UnixConn, decoder *gob.Decoder, c *children) (int, <-chan int, error) {
	fds, err := receiveStreams(conn)
	if err != nil {
		return 0, nil, err
	}
	var streams []uintptr
	for _, fd := range fds {
		defer unix.Close(fd)
		streams = append(streams, uintptr(fd))
	}
	var r request
	if err := decoder.Decode(&r); err != nil {
		return 0, nil, err
	}
	if len(r.Args) == 0 {
		return 0, nil, errors.New("no command given")
	}
	return c.start(r.Args, r.Env, streams)
}

func receiveStreams(conn *net.UnixConn) ([]int, error) {
	control := make([]byte, unix.CmsgSpace(streamCount*4))
	_, n, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:n])
	if err != nil {
		return nil, err
	}
	if len(messages) != 1 {
		return nil, errors.New("no streams given")
	}
	return unix.ParseUnixRights(&messages[0])
}

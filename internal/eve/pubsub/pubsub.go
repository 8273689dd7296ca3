// Package pubsub speaks EVE's pubsub, for topics that have one record. A publisher
// keeps the record in a file, and also sends it to all who dial its socket.
package pubsub

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// MaxFile is the size of the largest record that is read from a file, in bytes.
const MaxFile = 1 << 20

const (
	// recordKey is that of a topic's one record.
	recordKey = "global"
	network   = "unixpacket"
	// ioTimeout bounds each step of the handshake, and each write.
	ioTimeout = 5 * time.Second
)

// Topic names a topic.
type Topic struct {
	// Root is put before each path. It is empty on a device.
	Root        string
	Agent, Name string
	// Persistent topics outlast a boot.
	Persistent bool
}

func (t Topic) String() string { return t.Agent + "/" + t.Name }

// EVE's code has /var/run, which is a link to /run.
func (t Topic) socket() string { return filepath.Join(t.Root+"/run", t.Agent, t.Name+".sock") }

func (t Topic) file() string {
	dir := "/run"
	if t.Persistent {
		dir = "/persist/status"
	}
	return filepath.Join(t.Root+dir, t.Agent, t.Name, recordKey+".json")
}

// Reading is what is known of a record. The zero Reading is that of a topic
// whose publisher has yet to appear.
type Reading struct {
	// Data is nil unless there is a record, valid or not.
	Data []byte
	// Absent means that the publisher has appeared, and has no record.
	Absent bool
	// Err says why the record cannot be read.
	Err error
}

// ReadFile reads the record from the publisher's file.
func (t Topic) ReadFile() Reading {
	// O_NONBLOCK, so that a FIFO in its place cannot hold the reader.
	file, err := os.OpenFile(t.file(), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		// A publisher makes the folder as it starts.
		_, err := os.Stat(filepath.Dir(t.file()))
		return Reading{Absent: err == nil}
	} else if err != nil {
		return Reading{Err: err}
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return Reading{Err: errors.Join(fmt.Errorf("%s is not a regular file", t.file()), err)}
	}
	switch data, err := io.ReadAll(io.LimitReader(file, MaxFile+1)); {
	case err != nil:
		return Reading{Err: err}
	case len(data) > MaxFile:
		return Reading{Err: fmt.Errorf("%s is over the limit of %d bytes", t.file(), MaxFile)}
	default:
		return Reading{Data: data}
	}
}

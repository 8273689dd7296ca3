package durable

import (
	"os"

	"golang.org/x/sys/unix"
)

// eagerBatch is large enough for the disk's full speed.
const eagerBatch = 8 << 20

// eagerWriter has the disk write a large file while the rest of it is still
// being read, which leaves little for the sync at its end.
type eagerWriter struct {
	file             *os.File
	written, started int64
}

func (w *eagerWriter) Write(p []byte) (int, error) {
	n, err := w.file.Write(p)
	if w.written += int64(n); w.written-w.started >= eagerBatch {
		// It is only a hint. The sync reports what fails.
		_ = unix.SyncFileRange(int(w.file.Fd()), w.started, w.written-w.started, unix.SYNC_FILE_RANGE_WRITE)
		w.started = w.written
	}
	return n, err
}

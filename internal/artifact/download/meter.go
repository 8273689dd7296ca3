package download

import (
	"fmt"
	"time"
)

const (
	reportEvery = time.Second
	megabyte    = 1_000_000
)

// Meter counts the bytes written to it and reports a line such as
// "kubelet 12 of 57 MB": at the first write, then at most once a second.
type Meter struct {
	Name string
	// Done starts at what an earlier attempt left. Total is 0 or less if unknown.
	Done, Total int64
	// Report may be nil.
	Report func(line string)

	last time.Time
}

func (m *Meter) Write(p []byte) (int, error) {
	m.Done += int64(len(p))
	if m.Report != nil && time.Since(m.last) >= reportEvery {
		m.last = time.Now()
		if m.Total > 0 {
			m.Report(fmt.Sprintf("%s %d of %d MB", m.Name, m.Done/megabyte, (m.Total+megabyte-1)/megabyte))
		} else {
			m.Report(fmt.Sprintf("%s %d MB", m.Name, m.Done/megabyte))
		}
	}
	return len(p), nil
}

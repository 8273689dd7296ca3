package daemon

import (
	"os"
	"runtime/debug"
)

// gcPercent lets the heap grow by half between collections, where Go would let it
// double. An idle daemon makes so little garbage that this costs next to no time.
const gcPercent = 50

// spareMemory sets gcPercent, unless the operator has set GOGC.
func spareMemory() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
}

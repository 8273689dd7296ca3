package problem

import (
	"fmt"
	"runtime/debug"
)

// CodeBug is the problem of a panic.
const CodeBug Code = "internal-error"

// Recover is deferred around work whose panic must not end the process. It turns that into *err.
func Recover(err *error) {
	if cause := recover(); cause != nil {
		*err = &Problem{
			Code: CodeBug, Severity: Error, Message: fmt.Sprint("kubetend has a bug: ", cause), Evidence: string(debug.Stack()),
			Remedy: "take back what was last changed, and report this with a support bundle",
		}
	}
}

package terminal

import (
	"io"
	"os"

	"golang.org/x/term"
)

// Is reports whether a reader or a writer is a terminal.
func Is(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Redraws reports whether w is a terminal on which text can be replaced.
func Redraws(w io.Writer) bool { return Is(w) && os.Getenv("TERM") != "dumb" }

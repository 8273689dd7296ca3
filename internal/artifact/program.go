package artifact

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/command"
	"github.com/kubetend/kubetend/internal/base/durable"
)

const programTimeout = time.Minute

// localProgram is one that runs on this machine, and is asked what a bundle needs.
type localProgram struct {
	path string
	work string // a folder for temporary files
}

// newLocalProgram copies a file that was downloaded by hand and is not executable.
func newLocalProgram(path, work string) (localProgram, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return localProgram{}, err
	}
	if _, err := exec.LookPath(path); err == nil {
		return localProgram{path, work}, nil
	}
	source, err := os.Open(path)
	if err != nil {
		return localProgram{}, err
	}
	defer source.Close()
	p := localProgram{filepath.Join(work, filepath.Base(path)), work}
	return p, durable.WriteFrom(p.path, source, 0o755)
}

func (p localProgram) run(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, programTimeout)
	defer cancel()
	var stderr bytes.Buffer
	cmd := command.New(ctx, p.path, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w: %.1000s", filepath.Base(p.path), strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), nil
}

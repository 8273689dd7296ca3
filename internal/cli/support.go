package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/terminal"
	"github.com/kubetend/kubetend/internal/cli/support"
	"github.com/kubetend/kubetend/internal/control"
)

// supportBundle is the result of support-bundle.
type supportBundle struct {
	File string `json:"file"`
	support.Index
}

func (a *app) supportBundleCommand() *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:     "support-bundle [FILE]",
		Short:   "Put this node's status, logs and config into one archive, without secrets; needs no daemon or API server",
		Example: "  kubetend support-bundle\n  ssh edge-01 sudo kubetend support-bundle - > edge-01.tar.gz",
		Args:    cobra.MaximumNArgs(1),
	}
	cmd.Flags().DurationVar(&timeout, "timeout", time.Minute, "leave out the parts that have not been collected after this long")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name := "kubetend-support-" + time.Now().UTC().Format("20060102T150405Z")
		result := supportBundle{File: append(args, name+".tar.gz")[0]}
		switch {
		case timeout <= 0:
			return usageError{errors.New("--timeout must be more than 0")}
		case result.File == "-" && (a.format == jsonFormat || terminal.Is(a.stdout)):
			return usageError{errors.New("with -, the archive goes to standard output: redirect that, and leave out -o json")}
		}
		if err := requireRoot(); err != nil {
			return err
		}
		write := func(w io.Writer) (err error) {
			result.Index, err = support.Write(cmd.Context(), w, name, timeout, a.supportSources())
			return err
		}
		if result.File == "-" {
			if err := write(a.stdout); err != nil {
				return err
			}
			fmt.Fprint(a.stderr, terminal.Plain(missingText(result.Missing)))
			return nil
		}
		if err := createPrivate(result.File, write); err != nil {
			return err
		}
		return a.print(result, func(w io.Writer) {
			fmt.Fprintf(w, "%sWrote %s, with %d parts. It names hosts and addresses; look through it before you pass it on.\n",
				missingText(result.Missing), result.File, len(result.Parts))
		})
	}
	return cmd
}

func (a *app) supportSources() support.Sources {
	return support.Sources{
		Status: func(ctx context.Context) (control.Status, error) { return a.status(ctx, false) },
		Doctor: a.diagnose,
		Events: a.pastEvents,
	}
}

func (a *app) pastEvents(ctx context.Context) ([]event.Event, error) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	events := []event.Event{}
	err := a.daemon.Events(ctx, false, func(e event.Event) bool {
		events = append(events, e)
		return true
	})
	return events, err
}

func missingText(all []support.Missing) (text string) {
	for _, m := range all {
		reason, _, _ := strings.Cut(m.Reason, "\n")
		text += "missing: " + m.Part + ": " + reason + "\n"
	}
	return text
}

// createPrivate makes a new file that only its owner can read, or leaves none.
func createPrivate(path string, write func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return usageError{fmt.Errorf("%s exists, and is not replaced; remove it or name another file", path)}
	} else if err != nil {
		return usageError{err}
	}
	if err := errors.Join(write(file), file.Sync(), file.Close()); err != nil {
		return errors.Join(fmt.Errorf("write %s: %w", path, err), os.Remove(path))
	}
	return nil
}

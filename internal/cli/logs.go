package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/logfile"
	"github.com/kubetend/kubetend/internal/base/terminal"
	"github.com/kubetend/kubetend/internal/daemon"
	"github.com/kubetend/kubetend/internal/host/supervisor"
)

// printLine writes one item of a stream.
func printLine[T event.Event | logLine | view](a *app, value T, text string) error {
	a.printed = true
	if a.format == jsonFormat {
		return json.NewEncoder(a.stdout).Encode(value)
	}
	_, err := fmt.Fprintln(a.stdout, terminal.Plain(text))
	return err
}

func (a *app) eventsCommand() *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use:   "events",
		Short: "List what the daemon has done since it started",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var printErr error
			err := a.daemon.Events(cmd.Context(), follow, func(e event.Event) bool {
				printErr = printLine(a, e, eventText(e))
				return printErr == nil
			})
			if errors.Is(err, context.Canceled) {
				return nil
			}
			return errors.Join(err, printErr)
		},
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep listing new events")
	return cmd
}

func eventText(e event.Event) string {
	return fmt.Sprintf("%s  %-17s  %s", e.Time.Local().Format(time.DateTime), e.Type, eventDetail(e))
}

func eventDetail(e event.Event) string {
	words := []string{strings.TrimSuffix(e.Operation+"/"+e.Step, "/"), strings.ReplaceAll(e.Message, "\n", "; ")}
	if e.Seconds > 0 {
		words = append(words, fmt.Sprintf("(%.1fs)", e.Seconds))
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

func (a *app) logsCommand() *cobra.Command {
	var (
		follow bool
		lines  int
	)
	cmd := &cobra.Command{
		Use:     "logs [NAME]",
		Short:   "Show the log of the daemon, a component such as kubelet or etcd, or the hooks; needs no API server",
		Example: "  kubetend logs\n  kubetend logs kubelet -f\n  kubetend logs kube-apiserver",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if lines < 0 {
				return usageError{errors.New("--lines must not be negative")}
			}
			path, err := findLog(append(args, daemon.LogName)[0])
			if err != nil {
				return err
			}
			out := &lineWriter{app: a}
			if follow {
				return logfile.Follow(cmd.Context(), path, lines, out)
			}
			text, err := logfile.Tail(path, lines)
			if err == nil && text != "" {
				_, err = io.WriteString(out, strings.TrimSuffix(text, "\n")+"\n")
			}
			return err
		},
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep showing new lines")
	cmd.Flags().IntVarP(&lines, "lines", "n", 200, "how many of the last lines to show")
	return cmd
}

// findLog returns the named log of kubetend's, else that of the newest container
// of that name in kube-system.
func findLog(name string) (string, error) {
	if err := requireRoot(); err != nil {
		return "", err
	}
	const pods = layout.SystemPodLogs
	var newest time.Time
	path := ""
	if regexp.MustCompile(`^[a-z0-9-]+$`).MatchString(name) {
		// The patterns are well formed, so Glob cannot fail.
		candidates, _ := filepath.Glob(pods + name + "/*.log")
		for _, candidate := range append(candidates, supervisor.LogPath(layout.LogDir, name)) {
			if info, err := os.Stat(candidate); err == nil && info.ModTime().After(newest) {
				newest, path = info.ModTime(), candidate
			}
		}
	}
	if path != "" {
		return path, nil
	}
	own, _ := filepath.Glob(supervisor.LogPath(layout.LogDir, "*"))
	containers, _ := filepath.Glob(pods + "*")
	var names []string
	for _, path := range append(own, containers...) {
		names = append(names, strings.TrimSuffix(filepath.Base(path), ".log"))
	}
	slices.Sort(names)
	return "", usageError{fmt.Errorf("there is no log %q; this host has: %s", name, cmp.Or(strings.Join(slices.Compact(names), ", "), "none"))}
}

// logLine is the JSON form of a line.
type logLine struct {
	Line string `json:"line"`
}

// lineWriter prints whole lines.
type lineWriter struct {
	*app
	rest []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	w.rest = append(w.rest, p...)
	for {
		line, rest, whole := bytes.Cut(w.rest, []byte("\n"))
		if !whole {
			return len(p), nil
		}
		w.rest = rest
		if err := printLine(w.app, logLine{string(line)}, string(line)); err != nil {
			return 0, err
		}
	}
}

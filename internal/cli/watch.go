package cli

import (
	"context"
	"fmt"
	"io"
	"reflect"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/terminal"
	"github.com/kubetend/kubetend/internal/cli/dashboard"
)

// watch follows the node until it is told to end, which is no failure.
func (a *app) watch(ctx context.Context) error {
	if a.format == jsonFormat || !terminal.Redraws(a.stdout) {
		return a.watchAsStream(ctx)
	}
	return dashboard.Show(ctx, a.stdin, a.stdout, func(ctx context.Context, show func(dashboard.Board)) error {
		const kept = 200 // more than a screen has lines
		show(dashboard.Board{Header: []dashboard.Row{{Cells: []string{"Asking the daemon; q quits."}}}})
		var recent []event.Event
		return a.observe(ctx, func(v view) error {
			recent = lastOf(append(recent, v.Events...), kept)
			v.Events = recent
			show(boardOf(v, time.Now()))
			return nil
		})
	})
}

// watchAsStream prints the first view, and each that has news.
func (a *app) watchAsStream(ctx context.Context) error {
	const history = 10
	var last *view
	return a.observe(ctx, func(v view) error {
		if last == nil {
			v.Events = lastOf(v.Events, history)
		}
		changed := last == nil || !reflect.DeepEqual(v.Status, last.Status) || !reflect.DeepEqual(v.holdings, last.holdings)
		last = &v
		switch {
		case !changed && len(v.Events) == 0:
			return nil
		case a.format == jsonFormat:
			return printLine(a, v, "")
		}
		return a.print(v, func(w io.Writer) {
			for _, e := range v.Events {
				fmt.Fprintln(w, eventText(e))
			}
			if changed {
				writeView(w, v, time.Now())
			}
		})
	})
}

func writeView(w io.Writer, v view, now time.Time) {
	fmt.Fprintf(w, "\nTime:\t%s\n", now.Format(time.DateTime))
	for _, p := range []dashboard.Panel{certificatesPanel(v.holdings, now), backupsPanel(v.holdings, now)} {
		fmt.Fprintf(w, "%s:\t%s\n", p.Title, p.Summary)
	}
	writeStatus(w, v.Status)
	fmt.Fprintln(w)
}

func lastOf(events []event.Event, n int) []event.Event {
	return slices.Clone(events[max(0, len(events)-n):])
}

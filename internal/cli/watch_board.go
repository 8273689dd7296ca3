package cli

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kubetend/kubetend/internal/addon"
	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cli/dashboard"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/host/supervisor"
)

func boardOf(v view, now time.Time) dashboard.Board {
	band := func(weight int, panels ...dashboard.Panel) dashboard.Band {
		return dashboard.Band{Weight: weight, Panels: panels}
	}
	return dashboard.Board{Header: header(v.Status, now), Bands: []dashboard.Band{
		band(4, problemsPanel(v.Problems)),
		band(4, componentsPanel(v.Status, now), membersPanel(v.Status)),
		band(2, addonsPanel(v.Addons), certificatesPanel(v.holdings, now)),
		band(1, backupsPanel(v.holdings, now)),
		band(3, eventsPanel(v.Events)),
	}}
}

func row(tone dashboard.Tone, cells ...string) dashboard.Row {
	return dashboard.Row{Tone: tone, Cells: cells}
}

// worstFirst returns a panel whose rows lose their place on a full screen in the order of how little they matter.
func worstFirst(title, summary string, rows []dashboard.Row) dashboard.Panel {
	slices.SortStableFunc(rows, func(a, b dashboard.Row) int { return cmp.Compare(b.Tone, a.Tone) })
	if len(rows) == 0 {
		summary = "none known"
	}
	return dashboard.Panel{Title: title, Summary: summary, Rows: rows}
}

// tally says how many rows are not bad.
func tally(rows []dashboard.Row, word string) string {
	sound := slices.DeleteFunc(slices.Clone(rows), func(r dashboard.Row) bool { return r.Tone == dashboard.Bad })
	return fmt.Sprintf("%d/%d %s", len(sound), len(rows), word)
}

func header(s control.Status, now time.Time) []dashboard.Row {
	title := row(dashboard.Warning, strings.ToUpper(string(s.State)), now.Format(time.TimeOnly))
	switch s.State {
	case lifecycle.Ready:
		title.Tone = dashboard.Good
	case lifecycle.Degraded, lifecycle.Failed, stateDown:
		title.Tone = dashboard.Bad
	}
	if s.Name != "" {
		title.Cells = append(title.Cells, s.Name, s.Role, s.Version+" ("+s.Distribution+")", s.Address)
	}
	rows := []dashboard.Row{title}
	if s.Operation != nil {
		rows = append(rows, row(dashboard.Warning, "Operation: "+describe(s.Operation)))
	}
	if s.Upgrade.State != "" {
		rows = append(rows, row(dashboard.Plain, "Upgrade: "+progressText(s.Upgrade)))
	}
	return rows
}

func problemsPanel(problems problem.List) dashboard.Panel {
	if len(problems) == 0 {
		return dashboard.Panel{Title: "Problems", Summary: "none"}
	}
	var rows []dashboard.Row
	for _, p := range problems {
		r := row(dashboard.Warning, fmt.Sprintf("%s [%s] %s", p.Severity, p.Code, p.Message))
		if p.Severity == problem.Error {
			r.Tone = dashboard.Bad
		}
		if r.Long = []string{r.Cells[0]}; p.Remedy != "" {
			r.Long = append(r.Long, "fix: "+p.Remedy)
		}
		rows = append(rows, r)
	}
	return worstFirst("Problems", fmt.Sprint(len(rows)), rows)
}

// componentsPanel has a row for each probe, and for each child that no probe is named for.
func componentsPanel(s control.Status, now time.Time) dashboard.Panel {
	var rows []dashboard.Row
	for _, c := range s.Components {
		if c.Healthy {
			rows = append(rows, row(dashboard.Plain, c.Name, "healthy"))
		} else {
			rows = append(rows, row(dashboard.Bad, c.Name, "failing"))
		}
	}
	for _, child := range s.Children {
		i := slices.IndexFunc(s.Components, func(c control.Component) bool { return c.Name == child.Name })
		if i < 0 {
			i, rows = len(rows), append(rows, row(dashboard.Plain, child.Name, "running"))
		}
		rows[i] = withProcess(rows[i], child, now)
	}
	return worstFirst("Components", tally(rows, "up"), rows)
}

func withProcess(r dashboard.Row, child supervisor.Status, now time.Time) dashboard.Row {
	if !child.Running {
		r.Tone, r.Cells[1] = dashboard.Bad, "down"
	}
	if child.Restarts > 0 {
		r.Tone = max(r.Tone, dashboard.Warning)
		r.Cells[1] += fmt.Sprint(", restarts: ", child.Restarts)
	}
	if child.Running {
		r.Cells[1] += ", up " + duration.ShortHumanDuration(max(now.Sub(child.Since), 0))
	}
	return r
}

func membersPanel(s control.Status) dashboard.Panel {
	if s.Cluster == nil {
		return worstFirst("Members", "", nil)
	}
	var rows []dashboard.Row
	for _, m := range s.Cluster.Members {
		r := row(dashboard.Plain, m.Name, nodeText(m), cmp.Or(datastoreText(m), string(m.Role))+" "+m.Version)
		if !m.Ready || m.Datastore != "" && !m.DatastoreUp {
			r.Tone = dashboard.Bad
		}
		rows = append(rows, r)
	}
	return worstFirst("Members", fmt.Sprintf("%s, voters %d/%d", tally(rows, "up"), s.Cluster.VotersUp, s.Cluster.Voters), rows)
}

func addonsPanel(all addon.Statuses) dashboard.Panel {
	var rows []dashboard.Row
	ready := 0
	for _, s := range all {
		r := row(dashboard.Warning, s.Name, strings.TrimSuffix(string(s.State)+": "+s.Reason, ": "))
		switch s.State {
		case addon.Ready:
			r = row(dashboard.Plain, s.Name, "ready "+s.Version)
			ready++
		case addon.Absent:
			continue
		case addon.Failed, addon.Conflict:
			r.Tone = dashboard.Bad
		}
		rows = append(rows, r)
	}
	return worstFirst("Add-ons", fmt.Sprintf("%d/%d ready", ready, len(rows)), rows)
}

// certificatesPanel has those first that end first.
func certificatesPanel(h holdings, now time.Time) dashboard.Panel {
	if h.CertificatesError != "" {
		return dashboard.Panel{Title: "Certificates", Summary: h.CertificatesError}
	}
	var rows []dashboard.Row
	for _, c := range slices.SortedStableFunc(slices.Values(h.Certificates), func(a, b pki.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }) {
		// Both the cluster and etcd have a ca.crt.
		name := strings.TrimPrefix(filepath.Base(filepath.Dir(c.Path))+"/"+filepath.Base(c.Path), "pki/")
		left := duration.ShortHumanDuration(c.NotAfter.Sub(now)) + " left"
		switch {
		case c.NotAfter.IsZero():
			rows = append(rows, row(dashboard.Bad, name, "unreadable"))
		case now.After(c.NotAfter):
			rows = append(rows, row(dashboard.Bad, name, "ended"))
		case now.After(c.Due) && !c.Rotates:
			rows = append(rows, row(dashboard.Warning, name, "due, "+left))
		default:
			rows = append(rows, row(dashboard.Plain, name, left))
		}
	}
	return worstFirst("Certificates", tally(rows, "valid"), rows)
}

func backupsPanel(h holdings, now time.Time) dashboard.Panel {
	p := dashboard.Panel{Title: "Backups", Summary: cmp.Or(h.BackupsError, fmt.Sprint(len(h.Backups), " on this host"))}
	for _, b := range slices.Backward(h.Backups) {
		p.Rows = append(p.Rows, row(dashboard.Plain, duration.ShortHumanDuration(max(now.Sub(b.Created), 0))+" ago", fmt.Sprintf("%.1f MB", float64(b.Size)/1e6), b.Name))
	}
	return p
}

func eventsPanel(events []event.Event) dashboard.Panel {
	p := dashboard.Panel{Title: "Events", Summary: "newest first"}
	for _, e := range slices.Backward(events) {
		r := row(dashboard.Plain, e.Time.Local().Format("Jan _2 15:04:05"), string(e.Type), eventDetail(e))
		switch e.Type {
		case event.StepFailed, event.OperationFailed, event.RepairFailed:
			r.Tone = dashboard.Bad
		case event.Warning, event.ChildExited:
			r.Tone = dashboard.Warning
		}
		p.Rows = append(p.Rows, r)
	}
	return p
}

package metrics

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/kubetend/kubetend/internal/addon"
	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/backup"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/host/supervisor"
	"github.com/kubetend/kubetend/internal/state"
)

var update = flag.Bool("update", false, "rewrite the sample scrape and the manual's table of metrics")

// private is the placeholder for all free text in the status.
const private = "hunter2"

// scrapeAll returns kubetend's own lines for a node that has something to say in each family.
func scrapeAll(t *testing.T) string {
	t.Helper()
	at := func(seconds int64) time.Time { return time.Unix(seconds, 0) }
	failure := problem.Problem{Code: addon.CodeFailed, Severity: problem.Warning, Message: private, Evidence: private, Remedy: private}
	status := control.Status{
		State: lifecycle.Stopped, Name: "n1", Role: "control-plane", Distribution: "kubeadm", Version: "v1.33.4", ControlPlane: "v1.34.3",
		Daemon:     control.Daemon{Version: "v1.0.0"},
		Upgrade:    cluster.Progress{From: "v1.33.4", To: "v1.34.3", State: state.Waiting, Detail: private},
		Operation:  &control.Operation{Name: "upgrade", Detail: private},
		Components: []control.Component{{Name: "etcd", Healthy: true}, {Name: "kubelet"}},
		Children:   []supervisor.Status{{Name: "containerd", Running: true}, {Name: "kubelet", Restarts: 3, LastOutput: private}},
		Problems:   problem.List{failure, failure, {Code: "maintenance", Severity: problem.Warning}, {Code: "disk-full", Severity: problem.Error}},
		Cluster: &cluster.MemberStatus{Voters: 5, VotersUp: 4, Tolerates: 1, Members: []cluster.Member{
			{Role: config.Worker, Ready: true}, {Role: config.Worker, Ready: true}, {Role: config.ControlPlane},
		}},
		Addons: addon.Statuses{
			{Name: "gone", Standing: addon.Standing{State: addon.Absent}},
			{Name: "longhorn", Standing: addon.Standing{State: addon.Ready, Ready: true, Version: "v1.9.1"}},
			{Name: "shop", Standing: addon.Standing{State: addon.Failed, Version: "\"odd\"\n\xff", Reason: private}},
		},
	}
	holdings := DiskState{
		MakesBackups: true, Backups: backup.Entries{{Created: at(100)}, {Created: at(200)}}, BackupDue: at(300),
		Certificates: []pki.Certificate{
			{Use: pki.Use{Path: "/ca.crt"}, Authority: true, NotAfter: at(900), Due: at(800)},
			{Use: pki.Use{Path: "/kubelet.pem", Rotates: true}, NotAfter: at(700), Due: at(600)},
			{Use: pki.Use{Path: "/damaged.crt"}, Error: private},
		},
	}
	tally := NewTally([]string{"files"})
	for _, e := range []event.Event{
		{Type: event.OperationDone, Operation: "start", Seconds: 1.5},
		{Type: event.OperationDone, Operation: "start", Seconds: 2},
		{Type: event.StepDone, Operation: "start", Seconds: 9},
		{Type: event.OperationFailed, Operation: "update", Seconds: 4, Message: private},
		{Type: event.Repaired, Repair: "files", Message: private},
		{Type: event.RepairFailed, Repair: "images"},
	} {
		tally.Count(e)
	}
	return scrape(t, source{status: status, holdings: holdings}, tally)
}

func scrape(t *testing.T, from source, tally *Tally) string {
	t.Helper()
	_, address := serve(t, from, tally)
	body := want(t, address, "/metrics", 200, "process_resident_memory_bytes")
	if strings.Contains(body, private) {
		t.Errorf("free text is exported:\n%s", body)
	}
	return strings.Join(regexp.MustCompile(`(?m)^kubetend_.*\n`).FindAllString(body, -1), "")
}

func wantGolden(t *testing.T, file, got string) {
	t.Helper()
	if *update {
		must(t, os.WriteFile(file, []byte(got), 0o644))
	}
	golden, err := os.ReadFile(file)
	must(t, err)
	if diff := cmp.Diff(string(golden), got); diff != "" {
		t.Errorf("%s is out of date; run go test ./internal/daemon/metrics -update (-want +got):\n%s", file, diff)
	}
}

func TestScrape(t *testing.T) { wantGolden(t, "testdata/scrape.txt", scrapeAll(t)) }

func TestWhatIsNotKnownIsLeftOut(t *testing.T) {
	const want = "kubetend_build_info{version=\"v1\"} 1\nkubetend_ready 0\nkubetend_state{state=\"starting\"} 1\n"
	status := control.Status{State: lifecycle.Starting, Daemon: control.Daemon{Version: "v1"}}
	if got := scrape(t, source{status: status}, NewTally(nil)); got != want {
		t.Errorf("got:\n%s", got)
	}
}

func seriesOf(scraped, name string) []string {
	return regexp.MustCompile(`(?m)^`+name+`[ {].*`).FindAllString(scraped, -1)
}

func TestManualListsEveryMetric(t *testing.T) {
	const file, marker = "../../../docs/monitoring.md", "-update -->\n"
	manual, err := os.ReadFile(file)
	must(t, err)
	prose, _, found := strings.Cut(string(manual), marker)
	if !found {
		t.Fatalf("%s has no place for the table", file)
	}
	scraped, rows := scrapeAll(t), []string{"", "| Metric | Labels | Value |", "|---|---|---|"}
	for _, f := range families() {
		if seriesOf(scraped, f.fullName()) == nil {
			t.Errorf("%s is not exported", f.fullName())
		}
		labels := strings.ReplaceAll("`"+strings.Join(f.labels, "`, `")+"`", "``", "")
		rows = append(rows, fmt.Sprintf("| `%s` | %s | %s |", f.fullName(), labels, f.help))
	}
	wantGolden(t, file, prose+marker+strings.Join(rows, "\n")+"\n")
}

var (
	selector = regexp.MustCompile(`\b(kubetend_\w+)(?:\{([^}]*)\})?`)
	matcher  = regexp.MustCompile(`(\w+)\s*[!=~]+\s*("[^"]*")`)
	grouping = regexp.MustCompile(`\b(?:by|without|on|ignoring)\s*\(([^)]*)\)|\$labels\.(\w+)`)
	word     = regexp.MustCompile(`\w+`)
)

// unknownIn lists the metrics, labels and values that a rule names and no series has.
func unknownIn(rule, scraped string) (unknown []string) {
	var all []string
	has := func(series []string, label string) bool {
		return slices.ContainsFunc(series, func(s string) bool { return strings.Contains(s, "{"+label) || strings.Contains(s, ","+label) })
	}
	for _, s := range selector.FindAllStringSubmatch(rule, -1) {
		series := seriesOf(scraped, s[1])
		if all = append(all, series...); series == nil {
			unknown = append(unknown, s[1])
		}
		for _, m := range matcher.FindAllStringSubmatch(s[2], -1) {
			if !has(series, m[1]+"="+m[2]) {
				unknown = append(unknown, m[0])
			}
		}
	}
	for _, g := range grouping.FindAllStringSubmatch(rule, -1) {
		for _, label := range word.FindAllString(g[1]+g[2], -1) {
			// Prometheus adds the instance.
			if label != "instance" && !has(all, label+"=") {
				unknown = append(unknown, label)
			}
		}
	}
	return unknown
}

func TestAlertsNameOnlyWhatIsExported(t *testing.T) {
	scraped := scrapeAll(t)
	const wrong = `sum by (instance, kind) (kubetend_problems{code="none", level!="error"}) > kubetend_read {{ $labels.child }}`
	if got, want := unknownIn(wrong, scraped), []string{`code="none"`, `level!="error"`, "kubetend_read", "kind", "child"}; !slices.Equal(got, want) {
		t.Errorf("in a rule that is wrong: got %q, want %q", got, want)
	}

	data, err := os.ReadFile("../../../examples/prometheus/alerts.yaml")
	must(t, err)
	var file struct {
		Groups []struct {
			Name  string
			Rules []struct {
				Alert, Expr, For    string
				Labels, Annotations map[string]string
			}
		}
	}
	must(t, yaml.UnmarshalStrict(data, &file))
	if len(file.Groups) != 1 || len(file.Groups[0].Rules) == 0 {
		t.Fatalf("want one group of rules, got %+v", file)
	}
	for _, rule := range file.Groups[0].Rules {
		if unknown := unknownIn(fmt.Sprint(rule.Expr, rule.Annotations), scraped); unknown != nil {
			t.Errorf("%s names what is not exported: %q", rule.Alert, unknown)
		}
	}
}

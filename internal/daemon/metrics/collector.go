package metrics

import (
	"context"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/cluster/backup"
	"github.com/kubetend/kubetend/internal/control"
)

// DiskState describes the certificates and backups on the node's disk.
type DiskState struct {
	Certificates []pki.Certificate
	MakesBackups bool
	Backups      backup.Entries
	// BackupDue is zero without a schedule.
	BackupDue time.Time
}

// snapshot is all that one scrape is made from.
type snapshot struct {
	control.Status
	DiskState
	counts
}

// family is the metrics of one name.
type family struct {
	name   string
	labels []string
	help   string
	fill   func(snapshot, add)
}

// add records a sample, given one value for each of the family's labels. Samples with the same labels are summed.
type add func(value float64, labels ...string)

func (f family) fullName() string { return "kubetend_" + f.name }

func (f family) kind() prometheus.ValueType {
	if strings.HasSuffix(f.name, "_total") {
		return prometheus.CounterValue
	}
	return prometheus.GaugeValue
}

func (f family) desc() *prometheus.Desc {
	return prometheus.NewDesc(f.fullName(), f.help, f.labels, nil)
}

func (f family) collect(s snapshot, out chan<- prometheus.Metric) {
	// The separator is not valid UTF-8, so no label contains it.
	const separator = "\xff"
	sums := map[string]float64{}
	f.fill(s, func(value float64, labels ...string) {
		var key strings.Builder
		for _, label := range labels {
			key.WriteString(separator + strings.ToValidUTF8(label, "\uFFFD"))
		}
		sums[key.String()] += value
	})
	desc := f.desc()
	for key, value := range sums {
		metric, err := prometheus.NewConstMetric(desc, f.kind(), value, strings.Split(key, separator)[1:]...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		out <- metric
	}
}

// collector implements [prometheus.Collector].
type collector struct {
	source Source
	tally  *Tally
}

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, f := range families() {
		out <- f.desc()
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	s := snapshot{c.source.Status(context.Background(), false), c.source.DiskState(), c.tally.read()}
	for _, f := range families() {
		f.collect(s, out)
	}
}

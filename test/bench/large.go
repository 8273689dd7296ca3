//go:build lab

package main

import (
	"context"
	_ "embed"
	"fmt"
	"runtime"
	"strconv"
	"strings"

	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/test/bench/report"
)

//go:embed enlarge.sh
var enlargeScript string

func (t *turn) largeImport(ctx context.Context) error {
	const bundle, image = "/root/large.tar", "lab.test/large:1"
	h := t.hosts[0]
	err := h.run(ctx, "bash", "-c", enlargeScript, "enlarge", bundleOf(release.NewestKubernetes), bundle, image, strconv.Itoa(t.megabytes), runtime.GOARCH)
	if err != nil {
		return err
	}
	_, most, err := h.peak(ctx, "up", "--bundle", bundle)
	if err != nil {
		return err
	}
	unpacked, err := h.output(ctx, "ctr", "--namespace", "k8s.io", "images", "check", "--quiet")
	if err != nil {
		return err
	}
	if !strings.Contains(unpacked, image) {
		return fmt.Errorf("%s is not among the complete images: %s", image, unpacked)
	}
	return t.recordPeaks(report.Import, most)
}

func (t *turn) largeDatastore(ctx context.Context) error {
	// etcd's own quota is 2 GiB.
	const config = `apiVersion: kubetend/v1
kind: NodeConfig
components: {etcd: {args: {quota-backend-bytes: "%d"}}}
`
	h, p := t.hosts[0], t.probe()
	if err := h.writeFile(ctx, "/root/node.yaml", fmt.Sprintf(config, (2*t.megabytes+2000)*megabyte), 0o600); err != nil {
		return err
	}
	if err := h.run(ctx, "kubetend", "up", "-f", "/root/node.yaml", "--bundle", bundleOf(release.NewestKubernetes)); err != nil {
		return err
	}
	if err := p.addBallast(ctx, t.megabytes); err != nil {
		return err
	}
	name, most, err := h.peak(ctx, "backup", "create")
	if err != nil {
		return err
	}
	if err := t.recordPeaks(report.Backup, most); err != nil || !t.works.has(report.Restore) {
		return err
	}
	// A restore that did nothing will lack this key.
	if err := p.dropFirstBallast(ctx); err != nil {
		return err
	}
	if _, most, err = h.peak(ctx, "backup", "restore", strings.TrimSpace(name), "--yes"); err != nil {
		return err
	}
	if err := p.checkBallast(ctx, t.megabytes); err != nil {
		return err
	}
	return t.recordPeaks(report.Restore, most)
}

func (t *turn) recordPeaks(work string, most peaks) error {
	setting := fmt.Sprintf("%d MB", t.megabytes)
	return t.record(work,
		report.Figure{Metric: report.DaemonPeak, Setting: setting, Values: []float64{float64(most.daemon) / megabyte}},
		report.Figure{Metric: report.CommandPeak, Setting: setting, Values: []float64{float64(most.command) / megabyte}})
}

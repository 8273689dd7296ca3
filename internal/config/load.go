package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/kubetend/kubetend/internal/base/problem"
)

// Loader reads configs. What is wrong with their content comes back as [Faults].
type Loader struct {
	// Checks are the names that preflight.waive may use.
	Checks []string
	// Repairs are those that repairs.disabled may use.
	Repairs []string
	// Catalog has the add-ons that need no source.
	Catalog []CatalogEntry
	// Overlay returns EVE's settings. If the files set eve.enabled, those are merged like a last drop-in.
	Overlay func(files Node) (Node, error)
}

// Load reads file and the drop-ins in dropInDir, which may be missing or "".
// The error matches [fs.ErrNotExist] only when file itself is missing.
func (l Loader) Load(file, dropInDir string) (Config, error) {
	data, err := ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return Config{}, fmt.Errorf("read the config: %w", err)
	}
	return l.complete(gather(file, data, err, dropInDir))
}

// Parse is Load with the main file's content given. With nil data there is no
// main file, and the drop-ins apply to the defaults.
func (l Loader) Parse(name string, data []byte, dropInDir string) (Config, error) {
	return l.complete(gather(name, data, nil, dropInDir))
}

// WaitFor returns host.waitFor alone. It reads no secret files, which may lie on
// the awaited mounts, and a missing main file counts as none. It fails only on
// faults that may hide something to wait for, and even then returns what it
// could read: a typo elsewhere must not make a node start before its disk is there.
func (l Loader) WaitFor(file, dropInDir string) (WaitFor, error) {
	d := gatherPresent(file, dropInDir)
	var w WaitFor
	if err := d.unmarshal(keys("host.waitFor"), &w); err != nil {
		return WaitFor{}, err
	}
	d.checkWaitFor(w)
	faulty := func(file string) bool { return !isAbsolute(file) }
	return WaitFor{slices.DeleteFunc(w.Mounts, faulty), slices.DeleteFunc(w.Paths, faulty)}, d.err(keys("host.waitFor"))
}

func (l Loader) complete(d *draft) (_ Config, err error) {
	defer problem.Recover(&err)
	d.foldCluster()
	if err := d.mergeOverlay(l); err != nil {
		return Config{}, err
	}
	var distribution Distribution
	errDistribution := d.unmarshal(path{"distribution"}, &distribution)
	c := distribution.Default()
	var cluster clusterConfiguration
	if err := errors.Join(errDistribution, d.unmarshal(nil, &c.Node), d.unmarshal(path{clusterKind}, &cluster)); err != nil {
		return Config{}, err
	}
	d.checkNode(&c.Node)
	d.checkNames("preflight.waive", "check", c.Preflight.Waive, l.Checks)
	d.checkNames("repairs.disabled", "repair", c.Repairs.Disabled, l.Repairs)
	d.checkJoin(&c.Node)
	d.checkNetwork(&c.Node, cluster)
	d.checkSources(&c.Node)
	d.checkBackup(&c.Backup)
	d.checkWindow(c.Upgrade.Window)
	d.checkAddons(&c.Node, l.Catalog)
	d.checkHost(c.Host)
	d.checkMonitoring(Config{Node: c.Node, Documents: d.documents()})
	d.checkPorts(Config{Node: c.Node, Documents: d.documents()})
	d.checkFolders(c.Node, cluster)
	d.checkComponents(c.Node, cluster)
	d.checkDocuments(c.Node, cluster)
	if err := d.err(nil); err != nil {
		return Config{}, err
	}
	c.Documents, c.Statements = d.documents(), d.statements
	// A trip through JSON turns empty lists into nil, as storing the config would.
	var stored Config
	if err := json.Unmarshal(encode(c), &stored); err != nil {
		return Config{}, fmt.Errorf("store the config: %w", err)
	}
	return stored, nil
}

func (d *draft) documents() Documents {
	return Documents{Cluster: d.document(clusterKind), Kubelet: d.document(kubeletKind), KubeProxy: d.document(kubeProxyKind)}
}

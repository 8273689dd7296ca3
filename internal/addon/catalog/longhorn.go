package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/addon/live"
	"github.com/kubetend/kubetend/internal/addon/manifest"
	"github.com/kubetend/kubetend/internal/config"
)

const (
	longhornNamespace = "longhorn-system"
	diskLabel         = "node.longhorn.io/create-default-disk"
	diskAnnotation    = "node.longhorn.io/default-disks-config"
	// diskMark tells kubetend's label and annotation from the operator's own.
	diskMark = "kubetend.io/default-disk"
	// deleteFlag is the setting without which Longhorn's uninstaller refuses to run.
	deleteFlag    = "deleting-confirmation-flag"
	uninstallMark = "kubetend.io/uninstall"

	// An engine image is repaired once its pod has been ready this long, and only so often.
	engineGrace   = 20 * time.Second
	engineRepairs = 3
)

type longhorn struct {
	facts        Facts
	disk, engine string
	repairs      map[string]int // by engine image and node
}

func engineImage(objects []*manifest.Object) string {
	for _, o := range objects {
		for _, container := range manifest.Maps(o.Object, "spec", "template", "spec", "containers") {
			command, _ := container["command"].([]any)
			if i := slices.Index(command, any("--engine-image")); i >= 0 && i+1 < len(command) {
				return fmt.Sprint(command[i+1])
			}
		}
	}
	return ""
}

func listLonghorn(ctx context.Context, s *live.Session, kind string) ([]*live.Object, error) {
	return s.List(ctx, live.Query{APIVersion: "longhorn.io/v1beta2", Kind: kind, Namespace: longhornNamespace})
}

// Prepare tells each Node where its first disk is.
func (l *longhorn) Prepare(ctx context.Context, s *live.Session) error {
	if l.disk == "" {
		return nil
	}
	disks, errDisks := asJSON([]live.Fields{{"path": l.disk, "allowScheduling": true}})
	nodes, err := listNodes(ctx, s)
	if err = errors.Join(errDisks, err); err != nil {
		return err
	}
	for _, node := range nodes {
		_, ours := node.GetAnnotations()[diskMark]
		label, labelled := node.GetLabels()[diskLabel]
		outdated := ours && (label != "config" || node.GetAnnotations()[diskAnnotation] != disks)
		if slices.Contains(l.facts.Hosts, node.GetName()) && (!labelled || outdated) {
			err = errors.Join(err, s.Patch(ctx, node, diskPatch("config", disks, "")))
		}
	}
	return err
}

func diskPatch(label, disks, mark any) live.Fields {
	return live.Fields{"metadata": live.Fields{"labels": live.Fields{diskLabel: label}, "annotations": live.Fields{diskAnnotation: disks, diskMark: mark}}}
}

func (l *longhorn) Check(ctx context.Context, s *live.Session, upgrading bool) ([]manifest.Finding, error) {
	nodes, errNodes := listLonghorn(ctx, s, "Node")
	managers, errManagers := listLonghorn(ctx, s, "InstanceManager")
	engines, errEngines := listLonghorn(ctx, s, "EngineImage")
	sets, errSets := s.List(ctx, live.Query{APIVersion: "apps/v1", Kind: "DaemonSet", Namespace: longhornNamespace})
	hosts, errHosts := listNodes(ctx, s)
	err := cmp.Or(errNodes, errManagers, errEngines, errSets, errHosts)
	if err != nil {
		return nil, err
	}
	found := daemonSetFindings(sets)
	for _, name := range l.facts.Hosts {
		node := live.Named(nodes, name)
		running := slices.ContainsFunc(managers, func(m *live.Object) bool {
			return manifest.Text(m.Object, "spec", "nodeID") == name && manifest.Text(m.Object, "status", "currentState") == "running"
		})
		switch {
		case node == nil && tainted(live.Named(hosts, name)):
			continue
		case node == nil:
			found = append(found, manifest.Finding{About: "Longhorn's Node " + name, Reason: "has not been made by longhorn-manager"})
			continue
		case !running:
			found = append(found, manifest.Finding{About: "Longhorn's Node " + name, Reason: "has no InstanceManager that is running"})
		}
		for _, engine := range engines {
			if manifest.ConditionOf(node.Object, "Schedulable").True() && deployed(engine, name) != "true" {
				found = append(found, manifest.Finding{About: manifest.IDOf(engine.Object).String(), Reason: "is not deployed on " + name})
				err = errors.Join(err, l.repairEngine(ctx, s, engine, name))
			}
		}
	}
	if upgrading {
		old, errVolumes := l.oldEngines(ctx, s)
		found, err = append(found, old...), errors.Join(err, errVolumes)
	}
	return found, errors.Join(err, l.emptyTieBreakers(ctx, s, nodes), setDeleteFlag(ctx, s, false))
}

// tainted reports whether a Node keeps Longhorn's pods off, which tolerate nothing.
func tainted(node *live.Object) bool {
	return node != nil && slices.ContainsFunc(manifest.Maps(node.Object.Object, "spec", "taints"), func(taint map[string]any) bool {
		return taint["effect"] != "PreferNoSchedule"
	})
}

// daemonSetFindings is about those that Longhorn makes itself.
func daemonSetFindings(sets []*live.Object) (found []manifest.Finding) {
	for _, prefix := range []string{"engine-image", "longhorn-csi-plugin"} {
		if !slices.ContainsFunc(sets, func(set *live.Object) bool { return strings.HasPrefix(set.GetName(), prefix) }) {
			found = append(found, manifest.Finding{About: "DaemonSet " + longhornNamespace + "/" + prefix, Reason: "has not been made by Longhorn"})
		}
	}
	for _, set := range sets {
		reason := manifest.Unready(set.Object, nil, true)
		if reason == "" && manifest.Text(set.Object, "status", "numberReady") == "0" {
			reason = "runs on no node"
		}
		if reason != "" && set.Addon() == "" {
			found = append(found, manifest.Finding{About: manifest.IDOf(set.Object).String(), Reason: reason})
		}
	}
	return found
}

func deployed(engine *live.Object, node string) string {
	return manifest.Text(engine.Object, "status", "nodeDeploymentMap", node)
}

// repairEngine ends a disagreement that Longhorn does not end by itself: the pod is
// ready, and the engine image says that it is not there. A new pod and a restarted
// peer make it look again.
func (l *longhorn) repairEngine(ctx context.Context, s *live.Session, engine *live.Object, node string) error {
	key := engine.GetName() + "/" + node
	if deployed(engine, node) != "false" || l.repairs[key] >= engineRepairs {
		return nil
	}
	pods, err := s.List(ctx, live.Query{APIVersion: "v1", Kind: "Pod", Namespace: longhornNamespace})
	nodeOf := func(pod *live.Object) string { return manifest.Text(pod.Object, "spec", "nodeName") }
	local := slices.IndexFunc(pods, func(pod *live.Object) bool {
		ready := manifest.ConditionOf(pod.Object, "Ready")
		return nodeOf(pod) == node && pod.GetLabels()["longhorn.io/engine-image"] == engine.GetName() &&
			pod.GetDeletionTimestamp() == nil && ready.True() && time.Since(ready.Since) > engineGrace
	})
	if local < 0 {
		return err
	}
	if err := s.Delete(ctx, pods[local]); err != nil {
		return err
	}
	l.repairs[key]++
	for _, pod := range pods {
		if pod.GetLabels()["app"] == "longhorn-manager" && deployed(engine, nodeOf(pod)) == "true" {
			return s.Delete(ctx, pod)
		}
	}
	return nil
}

func (l *longhorn) oldEngines(ctx context.Context, s *live.Session) (found []manifest.Finding, err error) {
	volumes, err := listLonghorn(ctx, s, "Volume")
	for _, volume := range volumes {
		// The second data engine has no such image, and the others get it only once they are detached.
		spec := manifest.Map(volume.Object.Object, "spec")
		if spec["dataEngine"] == "v2" || spec["dataLocality"] == "strict-local" || spec["Standby"] == true {
			continue
		}
		if image := manifest.Text(volume.Object, "status", "currentImage"); image != "" && l.engine != "" && image != l.engine {
			found = append(found, manifest.Finding{About: manifest.IDOf(volume.Object).String(), Reason: "still has the engine " + image})
		}
	}
	return found, err
}

// emptyTieBreakers is for a node that held replicas before it became one.
func (l *longhorn) emptyTieBreakers(ctx context.Context, s *live.Session, nodes []*live.Object) (err error) {
	for _, node := range nodes {
		if !slices.Contains(l.facts.TieBreakers, node.GetName()) {
			continue
		}
		open := func(of map[string]any) bool { return of["allowScheduling"] == true || of["evictionRequested"] != true }
		spec, disks := manifest.Map(node.Object.Object, "spec"), live.Fields{}
		for name := range manifest.Map(spec, "disks") {
			if open(manifest.Map(spec, "disks", name)) {
				disks[name] = live.Fields{"allowScheduling": false, "evictionRequested": true}
			}
		}
		if open(spec) || len(disks) > 0 {
			err = errors.Join(err, s.Patch(ctx, node, live.Fields{"spec": live.Fields{"allowScheduling": false, "evictionRequested": true, "disks": disks}}))
		}
	}
	return err
}

// setDeleteFlag takes back only a flag that kubetend has set.
func setDeleteFlag(ctx context.Context, s *live.Session, on bool) error {
	settings, err := listLonghorn(ctx, s, "Setting")
	flag := live.Named(settings, deleteFlag)
	if flag == nil {
		return err
	}
	var mark any
	if on {
		mark = "true"
	}
	if _, marked := flag.GetAnnotations()[uninstallMark]; marked == on {
		return nil
	}
	return s.Patch(ctx, flag, live.Fields{"value": fmt.Sprint(on), "metadata": live.Fields{"annotations": live.Fields{uninstallMark: mark}}})
}

func (l *longhorn) Permit(ctx context.Context, s *live.Session, consent []config.Removal) ([]manifest.Finding, error) {
	volumes, errVolumes := listLonghorn(ctx, s, "Volume")
	images, err := listLonghorn(ctx, s, "BackingImage")
	switch volumes, err = append(volumes, images...), cmp.Or(errVolumes, err); {
	case errors.Is(err, live.ErrNotServed) && len(volumes) == 0:
		return nil, nil
	case err != nil:
		return nil, err
	case len(volumes) > 0 && !slices.Contains(consent, config.RemoveVolumes):
		return []manifest.Finding{{
			About: manifest.IDOf(volumes[0].Object).String(), Reason: "would be destroyed by the uninstall", Final: true,
			Detail: fmt.Sprintf("delete all volumes and backing images (there are %d), or set remove: [%s]", len(volumes), config.RemoveVolumes),
		}}, nil
	}
	return nil, setDeleteFlag(ctx, s, true)
}

func (l *longhorn) Sweep(ctx context.Context, s *live.Session, uninstalled bool) error {
	if !uninstalled {
		return nil
	}
	classes, errClasses := s.List(ctx, live.Query{APIVersion: "storage.k8s.io/v1", Kind: "StorageClass"})
	nodes, err := listNodes(ctx, s)
	if class := live.Named(classes, "longhorn"); class != nil && manifest.Text(class.Object, "provisioner") == "driver.longhorn.io" {
		err = errors.Join(err, s.Delete(ctx, class))
	}
	for _, node := range nodes {
		if _, ours := node.GetAnnotations()[diskMark]; ours {
			err = errors.Join(err, s.Patch(ctx, node, diskPatch(nil, nil, nil)))
		}
	}
	return errors.Join(errClasses, err)
}

package cluster

import (
	"cmp"
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/state"
)

// Releases names the Kubernetes releases that a server's parts come from.
type Releases struct {
	ControlPlane string `json:"controlPlane"`
	Datastore    string `json:"datastore"`
}

// Target is the version for every node whose config has none.
type Target struct {
	Version string `json:"version,omitempty"`
	// Via lists the intermediate releases, separated by spaces, so that all nodes take the same route.
	Via string `json:"via,omitempty"`
	// Serial distinguishes this request from an earlier one for the same version.
	Serial string `json:"serial,omitempty"`
}

// ReleasesOf returns the releases that a server runs, or the cluster's version if it has reported none.
func (r Record) ReleasesOf(name string) Releases {
	return cmp.Or(r.Releases[name], Releases{r.Version, r.Version})
}

// Report notes what a server runs.
func (r *Record) Report(name string, releases Releases) {
	all := map[string]Releases{}
	for server := range r.Servers {
		all[server] = r.ReleasesOf(server)
	}
	all[name], r.Releases = releases, all
	r.settleVersions()
}

func (r *Record) settleVersions() {
	oldest := ""
	for _, releases := range r.Releases {
		if oldest == "" || release.Older(releases.ControlPlane, oldest) {
			oldest = releases.ControlPlane
		}
	}
	// kube-proxy must not be ahead of an API server.
	if r.Version = cmp.Or(oldest, r.Version); release.MinorsAhead(r.Addons, r.Version) > 0 {
		r.Addons = r.Version
	}
}

const progressAnnotation = "kubetend.io/upgrade"

// Progress is what a node tells the others of its last upgrade.
type Progress struct {
	// From and To are at most one minor version apart. Goal is set if the node goes on from To.
	From  string      `json:"from,omitempty"`
	To    string      `json:"to,omitempty"`
	Goal  string      `json:"goal,omitempty"`
	State state.Phase `json:"state,omitempty"`
	// Preparing means that the node is still fetching and checking what it needs.
	Preparing bool `json:"preparing,omitempty"`
	// BackupDue means that the node is a control plane that must still back up before any control plane upgrades.
	BackupDue bool `json:"backupDue,omitempty"`
	// Detail is the current stage, what the upgrade waits for, or why it failed.
	Detail string `json:"detail,omitempty"`
	// Followed is the serial of the last target that the node has answered.
	Followed string `json:"followed,omitempty"`
}

// Target returns the version that was asked for.
func (p Progress) Target() string { return cmp.Or(p.Goal, p.To) }

// Tell puts a node's progress on its Node.
func Tell(ctx context.Context, api kube.API, name string, p Progress) error {
	text, err := json.Marshal(p)
	if err != nil {
		return err
	}
	return kube.ChangeNode(ctx, api, name, func(node *corev1.Node) error {
		if delete(node.Annotations, progressAnnotation); p != (Progress{}) {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, progressAnnotation, string(text))
		}
		return nil
	})
}

func progressOf(node *corev1.Node) (p Progress) {
	// A malformed annotation can be ignored, as its node rewrites it.
	_ = json.Unmarshal([]byte(node.Annotations[progressAnnotation]), &p)
	return p
}

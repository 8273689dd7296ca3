package metrics

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/kubetend/kubetend/internal/addon"
	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/config"
)

// families lists every metric, in the order of the manual's table. A label's value
// is a name or a version, and never a message.
func families() []family {
	return slices.Concat(nodeFamilies(), workFamilies(), diskFamilies(), clusterFamilies())
}

func by(labels ...string) []string { return labels }

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

func (add add) time(t time.Time, labels ...string) {
	if !t.IsZero() {
		add(float64(t.Unix()), labels...)
	}
}

func (add add) outcomes(values map[outcome]float64) {
	for o, value := range values {
		add(value, o.name, o.result)
	}
}

func nodeFamilies() []family {
	return []family{
		{"build_info", by("version"), "1, with the version of kubetend.", func(s snapshot, add add) { add(1, s.Daemon.Version) }},
		{"node_info", by("name", "role", "distribution", "version", "control_plane_version"), "1, with the versions of kubelet and of the node's control plane.", func(s snapshot, add add) {
			controlPlane := cmp.Or(s.ControlPlane, s.Version)
			if !config.Role(s.Role).Votes() {
				controlPlane = ""
			}
			if s.Name != "" {
				add(1, s.Name, s.Role, s.Distribution, s.Version, controlPlane)
			}
		}},
		{"ready", nil, "1 if the node is ready, else 0.", func(s snapshot, add add) { add(oneIf(s.Ready)) }},
		{"state", by("state"), "1, with the state that the daemon is in.", func(s snapshot, add add) { add(1, string(s.State)) }},
		{"problems", by("code", "severity"), "How many such problems the node has. There is no series for none.", func(s snapshot, add add) {
			for _, p := range s.Problems {
				add(1, string(p.Code), string(p.Severity))
			}
		}},
		{"component_healthy", by("component"), "1 if its last probe passed, else 0. Only while the node is ready or degraded.", func(s snapshot, add add) {
			for _, c := range s.Components {
				add(oneIf(c.Healthy), c.Name)
			}
		}},
		{"child_running", by("child"), "1 if the supervised process runs, else 0.", func(s snapshot, add add) {
			for _, c := range s.Children {
				add(oneIf(c.Running), c.Name)
			}
		}},
		{"child_restarts_total", by("child"), "Starts of the supervised process after it had exited unasked.", func(s snapshot, add add) {
			for _, c := range s.Children {
				add(float64(c.Restarts), c.Name)
			}
		}},
	}
}

func workFamilies() []family {
	return []family{
		{"operation_running", by("operation"), "1, with the operation under way.", func(s snapshot, add add) {
			if s.Operation != nil {
				add(1, s.Operation.Name)
			}
		}},
		{"operations_total", by("operation", "result"), "Runs of an operation that are done or have failed. One that gave way to another has failed.", func(s snapshot, add add) { add.outcomes(s.operations) }},
		{"operation_seconds_total", by("operation", "result"), "The time that those runs took.", func(s snapshot, add add) { add.outcomes(s.seconds) }},
		{"repairs_total", by("repair", "result"), "Repairs that are done or have failed. The repair named crash restarts a container of the control plane.", func(s snapshot, add add) { add.outcomes(s.repairs) }},
		{"upgrade_info", by("from", "to", "state"), "1, with the node's last upgrade.", func(s snapshot, add add) {
			if u := s.Upgrade; u.State != "" {
				add(1, u.From, u.To, string(u.State))
			}
		}},
	}
}

func diskFamilies() []family {
	certificate := func(when func(pki.Certificate) time.Time) func(snapshot, add) {
		return func(s snapshot, add add) {
			for _, c := range s.Certificates {
				add.time(when(c), c.Path, strconv.FormatBool(c.Authority))
			}
		}
	}
	return []family{
		{"certificate_expiry_timestamp_seconds", by("path", "authority"), "When the certificate in that file ends. For a CA, authority is true.", certificate(func(c pki.Certificate) time.Time { return c.NotAfter })},
		{"certificate_due_timestamp_seconds", by("path", "authority"), "When kubetend renews it, or begins to warn of a CA. Not for those that kubelet renews.", certificate(func(c pki.Certificate) time.Time {
			if c.Rotates {
				return time.Time{}
			}
			return c.Due
		})},
		{"backups", nil, "How many backups of its cluster the node has made and still has. Only on a control plane.", func(s snapshot, add add) {
			if s.MakesBackups {
				add(float64(len(s.Backups)))
			}
		}},
		{"backup_last_timestamp_seconds", nil, "When the newest of them was made.", func(s snapshot, add add) {
			if n := len(s.Backups); n > 0 {
				add.time(s.Backups[n-1].Created)
			}
		}},
		{"backup_due_timestamp_seconds", nil, "When the next scheduled backup is due.", func(s snapshot, add add) { add.time(s.BackupDue) }},
	}
}

func clusterFamilies() []family {
	fromMembers := func(fill func(cluster.MemberStatus, add)) func(snapshot, add) {
		return func(s snapshot, add add) {
			if s.Cluster != nil {
				fill(*s.Cluster, add)
			}
		}
	}
	return []family{
		{"cluster_members", by("role", "ready"), "The cluster's nodes, as this one last saw them.", fromMembers(func(r cluster.MemberStatus, add add) {
			for _, m := range r.Members {
				add(1, string(m.Role), strconv.FormatBool(m.Ready))
			}
		})},
		{"cluster_voters", nil, "Voting members of the datastore.", fromMembers(func(r cluster.MemberStatus, add add) { add(float64(r.Voters)) })},
		{"cluster_voters_up", nil, "Those of them that are up.", fromMembers(func(r cluster.MemberStatus, add add) { add(float64(r.VotersUp)) })},
		{"cluster_tolerated_failures", nil, "How many more voters can fail.", fromMembers(func(r cluster.MemberStatus, add add) { add(float64(r.Tolerates)) })},
		{"addon_info", by("addon", "state", "version"), "1, with where the add-on stands. Only on a control plane.", func(s snapshot, add add) {
			for _, a := range s.Addons {
				add(1, a.Name, string(a.State), a.Version)
			}
		}},
		{"addon_ready", by("addon"), "1 if what is installed of it is healthy, else 0. Not for one that is absent.", func(s snapshot, add add) {
			for _, a := range s.Addons {
				if a.State != addon.Absent {
					add(oneIf(a.Ready), a.Name)
				}
			}
		}},
	}
}

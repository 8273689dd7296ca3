package release

import "time"

// minorRelease is what is known of one minor version of Kubernetes.
type minorRelease struct {
	// patch is the tested release, which an upgrade takes on its way through.
	patch string
	// ends is the last day of its makers' support.
	ends string
	// containerd is the oldest that containerd's makers list for it, unless they list a 1.x.
	containerd string
	// etcdBridge is the tag that etcd has to run before the one that kubeadm installs here.
	etcdBridge string
}

func minorOf(version string) minorRelease {
	return map[string]minorRelease{
		"v1.33": {patch: OldestKubernetes, ends: "2026-06-28"},
		"v1.34": {patch: "v1.34.3", ends: "2026-10-27", etcdBridge: EtcdBridgeFrom("3.5")},
		"v1.35": {patch: "v1.35.12", ends: "2027-02-28"},
		"v1.36": {patch: "v1.36.8", ends: "2027-06-28", containerd: "v2.2.0"},
		"v1.37": {patch: NewestKubernetes, ends: "2027-10-28", containerd: "v2.3.0", etcdBridge: EtcdBridgeFrom("3.6")},
	}[Minor(version)]
}

// Tested returns the tested release of a version's minor version, or "".
func Tested(version string) string { return minorOf(version).patch }

// KubernetesEnded returns the last day of a release's support, if that has passed.
func KubernetesEnded(version string, now time.Time) (day string, ended bool) {
	if day = minorOf(version).ends; MinorsAhead(version, OldestKubernetes) < 0 {
		day = minorOf(OldestKubernetes).ends + " or before"
	}
	return day, passed(day, now)
}

// passed takes a day that is not known for one that is still to come.
func passed(day string, now time.Time) bool {
	return day != "" && day < now.UTC().Format(time.DateOnly)
}

// EtcdBridgeFrom returns the image tag of the first release of a line of etcd, such as
// "3.5", from which its makers allow the move to the next line. It is "" if any will do.
func EtcdBridgeFrom(line string) string {
	// From an earlier 3.5, members that were removed long ago can come back.
	return map[string]string{"3.5": "3.5.26-0", "3.6": "3.6.11-0"}[line]
}

// EtcdBridgeFor returns the tag that an upgrade from the minor version before may need, or "".
func EtcdBridgeFor(kubernetes string) string { return minorOf(kubernetes).etcdBridge }

package config

// Effect says what it takes for a change to come into force.
type Effect string

// The effects.
const (
	// Live changes need no restart.
	Live Effect = "live"
	// Restart changes need files rendered and components restarted.
	Restart Effect = "restart"
	// Upgrades is the effect of a higher version.
	Upgrades Effect = "upgrade"
	// Refused changes cannot be made to a node that exists.
	Refused Effect = "refused"
)

// effectOf returns the effect of changing the value at p, and why if it is refused.
func effectOf(p path) (Effect, string) {
	for n := len(p); n > 0; n-- {
		if effect, reason := rule(p[:n].String()); effect != "" {
			return effect, reason
		}
	}
	return Refused, "kubetend does not know how to change this"
}

// rule decides the effect of one key. It names every key rather than whole
// sections, so that a test fails until a new key has been thought about.
func rule(key string) (Effect, string) {
	switch key {
	case "addons", "labels", "annotations", "taints", "preflight.waive", "hooks.timeout", "reload",
		"join.token", "join.tokenFile", "join.standalone", "join.watchdog.stall", "join.watchdog.attempts", "join.watchdog.reboot",
		"artifacts.bundle", "artifacts.mirror", "artifacts.digests",
		"backup.schedule", "backup.keep", "backup.dir", "backup.recipients", "backup.s3.url", "backup.s3.region",
		"backup.s3.accessKey", "backup.s3.secretKey", "backup.s3.secretKeyFile", "backup.s3.credentialsFile", "backup.s3.instanceRole",
		"backup.s3.caFile", "backup.s3.allowUnencrypted",
		"backup.autoRestore", "repairs.disabled", "host.advanceClock", "upgrade.window.start", "upgrade.window.duration", "upgrade.runtime",
		"hooks.dirs", "eve.without", "monitoring.listen", "monitoring.logFormat",
		"host.hostname", "host.interface.gateway",
		"host.dns.servers", "host.dns.search", "host.waitFor.mounts", "host.waitFor.paths", "host.modules", "host.sysctls":
		return Live, ""
	case "network.address", "host.interface.name", "host.interface.address",
		"api.port", "api.endpoint", "api.extraSANs", "secrets.encryptAtRest", "registries", "runtime.selinux",
		"k3s.override", "k3s.overrideFile", "k3s.token", "k3s.tokenFile",
		"components.apiServer.args", "components.controllerManager.args", "components.scheduler.args",
		"components.etcd.args", "components.kubelet.args", "components.stockTiming",
		"proxy.http", "proxy.httpFile", "proxy.https", "proxy.httpsFile", "proxy.noProxy", "proxy.anchor",
		clusterKind, kubeletKind, kubeProxyKind:
		return Restart, ""
	case "version":
		return Upgrades, ""
	}
	if reason := refusal(key); reason != "" {
		return Refused, reason
	}
	return "", ""
}

func refusal(key string) string {
	switch key {
	case "distribution":
		return "one distribution cannot take over another's data"
	case "eve.enabled":
		return "it decides on which volume the node's state lies"
	case "name":
		return "the Node, its certificates and its etcd member carry the first name"
	case "role":
		return "a worker and a control plane have different credentials; leave, and join again"
	case "network.serviceCIDRs":
		return "existing Services, cluster DNS among them, have addresses in the old network"
	case "network.podCIDRs":
		return "each Node holds a part of the old network, and Kubernetes never reassigns it"
	case "network.dnsDomain":
		return "running pods and the API server's certificate use the old domain"
	case "network.cni":
		return "running pods are attached to the old pod network"
	case "runtime.endpoint", "runtime.start":
		return "the old runtime holds the running pods, which would then run twice"
	case clusterKind + ".clusterName":
		return "the kubeconfigs that were issued carry the old name"
	case clusterKind + ".etcd.local.dataDir":
		return "etcd would start empty in the new folder, without the cluster's objects"
	case clusterKind + ".encryptionAlgorithm":
		return "the cluster's authorities have keys of the old type"
	}
	return ""
}

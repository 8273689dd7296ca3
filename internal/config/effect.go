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
	for key, reason := range map[string]string{
		"clusterName":         "the kubeconfigs that were issued carry the old name",
		"etcd.local.dataDir":  "etcd would start empty in the new folder, without the cluster's objects",
		"encryptionAlgorithm": "the cluster's authorities have keys of the old type",
	} {
		if p.within(keys(clusterKind + "." + key)) {
			return Refused, reason
		}
	}
	for _, k := range taggedKeys() {
		if p.within(k.path) {
			return k.effect, k.why
		}
	}
	return Refused, unknownEffect
}

const unknownEffect = "kubetend does not know how to change this"

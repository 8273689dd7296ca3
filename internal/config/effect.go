package config

// Effect says what the node must do to apply a change.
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
	for _, k := range keysWithEffects() {
		if p.within(k.path) {
			return k.effect, k.why
		}
	}
	return Refused, unknownEffect
}

const unknownEffect = "kubetend does not know how to change this"

package config

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
)

// Shared holds the settings that belong to a whole cluster, as JSON by key.
// Those at their default are left out.
type Shared map[string]json.RawMessage

// KeyEncryptAtRest names [Secrets.EncryptAtRest].
const KeyEncryptAtRest = "secrets.encryptAtRest"

func clusterKeys() []key { return keysWhere(func(k key) bool { return k.cluster }) }

// Shared returns the config's cluster-wide settings.
func (c Config) Shared() Shared {
	shared := Shared{}
	for _, k := range clusterKeys() {
		shared.take(k, c)
	}
	return shared
}

func (s Shared) take(k key, from Config) {
	if s[k.String()] = k.get(from); k.atDefault(from) {
		delete(s, k.String())
	}
}

// In returns the config of a node in a cluster with these settings. A worker
// takes only those that concern it, and keeps a KubeletConfiguration of its own.
func (c Config) In(cluster Shared) (Config, error) {
	for _, k := range clusterKeys() {
		value, given := cluster[k.String()]
		switch {
		case c.keepsOwn(k):
			continue
		case !given || c.Role == Worker && !k.workers:
			value = k.get(c.Distribution.Default())
		}
		if err := k.set(&c, value); err != nil {
			return c, fmt.Errorf("read the cluster's %s: %w", k, err)
		}
	}
	return c, nil
}

func (c Config) keepsOwn(k key) bool {
	return c.Role == Worker && k.String() == kubeletKind && c.Documents.Kubelet != nil
}

// ClusterKeys lists the cluster-wide keys that the config's files give a value.
func (c Config) ClusterKeys() (names []string) {
	for _, k := range clusterKeys() {
		if c.gives(k) && !c.keepsOwn(k) {
			names = append(names, k.String())
		}
	}
	return names
}

// Overruled lists the keys in [Config.ClusterKeys] for which the cluster has a different value.
func (c Config) Overruled(cluster Shared) (names []string) {
	own := c.Shared()
	for _, name := range c.ClusterKeys() {
		if !same(own[name], cluster[name]) {
			names = append(names, name)
		}
	}
	return names
}

// With returns s updated with the values that were added or edited between was and now.
// An unchanged file therefore never undoes another node's change, and leaving a key
// out changes nothing.
func (s Shared) With(now, was Config) Shared {
	return s.with(now, func(k key) bool {
		return !same(k.get(now), k.get(was)) || was.Statements != nil && now.saysMore(k.String(), was)
	})
}

// WithAll returns s with every value that the files give, other than those that a cluster cannot change.
// It never turns the encryption of Secrets off, because the file may predate the encryption.
// Only an edit does that; see [Shared.With].
func (s Shared) WithAll(c Config) Shared {
	return s.with(c, func(k key) bool {
		return k.effect != Refused && (k.String() != KeyEncryptAtRest || c.Secrets.EncryptAtRest)
	})
}

func (s Shared) with(c Config, counts func(key) bool) Shared {
	next := Shared{}
	maps.Copy(next, s)
	for _, k := range clusterKeys() {
		if c.gives(k) && counts(k) {
			next.take(k, c)
		}
	}
	return next
}

// Given returns the settings of a cluster that is created from c. It omits values kept from an earlier config.
func (c Config) Given() Shared { return Shared{}.with(c, func(key) bool { return true }) }

// Equal reports whether both hold the same settings.
func (s Shared) Equal(other Shared) bool { return maps.EqualFunc(s, other, same) }

// Differing lists the keys whose values differ between s and other.
func (s Shared) Differing(other Shared) (names []string) {
	for _, k := range clusterKeys() {
		if name := k.String(); !same(s[name], other[name]) {
			names = append(names, name)
		}
	}
	return names
}

// same ignores the indentation that a value was stored with.
func same(a, b json.RawMessage) bool { return bytes.Equal(encode(a), encode(b)) }

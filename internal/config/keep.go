package config

import (
	"maps"
	"slices"
	"strings"
)

// After returns the config that takes effect when a node's files change from was to c.
// A truncated file or a missing drop-in must do no harm, so a protective key, an add-on
// or a cluster-wide key keeps its old value if the files have only lost text for it.
// Keys that grant a permission, such as backup.s3.allowUnencrypted, are never kept.
func (c Config) After(was Config) Config {
	c.Statements, c.Kept = maps.Clone(c.Statements), slices.Clone(c.Kept)
	file := c
	for _, k := range taggedKeys() {
		name := k.String()
		// A value that only an overlay had set may disappear with the overlay.
		leftOut := len(c.Statements[name]) == 0 && k.atDefault(c) && (was.Statements == nil || len(was.Statements[name]) > 0)
		if weakens := k.weakens(was, file); weakens && leftOut || (weakens || same(k.get(was), k.get(file))) && c.saysLess(name, was) {
			k.field(&c).Set(k.field(&was))
			c.Backup.S3.AllowUnencrypted = c.Backup.S3.AllowUnencrypted && file.Backup.S3.AllowUnencrypted
			c.keep(name, was, !same(k.get(c), k.get(file)))
		}
	}
	c.Addons = slices.Clone(c.Addons)
	for i, now := range file.Addons {
		at := slices.IndexFunc(was.Addons, func(a Addon) bool { return a.Name == now.Name && a.State != Absent })
		if at >= 0 && c.saysLess(addonKey(now.Name), was) {
			c.Addons[i] = file.withoutLapsed(was.Addons[at], now)
			c.keep(addonKey(now.Name), was, !same(encode(c.Addons[i]), encode(now)))
		}
	}
	return c
}

// Unproven returns what [Config.After] may keep of a config that has never brought a node up. It leaves out the
// keys that the components start with, as deleting a bad one is how an operator mends a first start that fails.
func (c Config) Unproven() Config {
	defaults := c.Distribution.Default()
	c.Statements = maps.Clone(c.Statements)
	for _, k := range taggedKeys() {
		if k.protects && k.effect == Restart && !slices.Contains(c.Kept, k.String()) {
			k.field(&c).Set(k.field(&defaults))
			delete(c.Statements, k.String())
		}
	}
	return c
}

// weakens reports whether the key's change from one config to the other could cost data or secrecy, or would reach the whole cluster.
func (k key) weakens(was, now Config) bool {
	if same(k.get(was), k.get(now)) {
		return false
	}
	switch k.String() {
	case KeyEncryptAtRest:
		return was.Secrets.EncryptAtRest
	case "backup.keep":
		return was.Backup.Keep > now.Backup.Keep
	case "backup.schedule":
		return was.Backup.Schedule != ScheduleOff
	case "backup.autoRestore":
		return now.Backup.AutoRestore
	case "backup.recipients":
		// Removing the last of several recipients revokes a key, and must work.
		had, has := was.Backup.Recipients, now.Backup.Recipients
		return len(had) > 0 && (len(has) == 0 || slices.ContainsFunc(has, func(key string) bool { return !slices.Contains(had, key) }))
	case "monitoring.listen":
		return was.Monitoring.Listen == listenOff || now.Monitoring.Listen != "" && now.Monitoring.Listen != listenOff
	}
	return k.cluster || k.protects && !k.atDefault(was)
}

// saysLess reports whether some of the earlier statements of a key are gone or truncated, and none is new.
func (c Config) saysLess(name string, was Config) bool {
	return len(c.Statements[name]) > 0 && !c.saysMore(name, was) && !sameStatements(c.Statements[name], was.Statements[name])
}

// saysMore reports whether a statement of a key is new, and not just the start of an earlier one.
func (c Config) saysMore(name string, was Config) bool {
	return slices.ContainsFunc(c.Statements[name], func(s Statement) bool {
		return !slices.ContainsFunc(was.Statements[name], func(old Statement) bool {
			return old.DropIn == s.DropIn && (old.Text == s.Text || s.Open && strings.HasPrefix(string(old.Text), string(s.Text)))
		})
	})
}

// keep records that a key was kept. It also keeps the earlier statements, so that
// reading the same files again gives the same result.
func (c *Config) keep(name string, was Config, differs bool) {
	if before := was.Statements[name]; before != nil && c.Statements != nil {
		c.Statements[name] = before
	}
	if differs {
		c.Kept = append(c.Kept, name)
	}
}

// withoutLapsed returns a kept add-on without the remove permissions and the
// dependencies that the files no longer list.
func (c Config) withoutLapsed(kept, now Addon) Addon {
	remove, dependsOn := kept.Remove, kept.DependsOn
	kept.Remove, kept.DependsOn = nil, nil
	for _, consent := range remove {
		if slices.Contains(now.Remove, consent) {
			kept.Remove = append(kept.Remove, consent)
		}
	}
	for _, name := range dependsOn {
		if slices.ContainsFunc(c.Addons, func(a Addon) bool { return a.Name == name }) {
			kept.DependsOn = append(kept.DependsOn, name)
		}
	}
	return kept
}

// Gives reports whether the files set a key, even if to its default.
func (c Config) Gives(name string) bool {
	return slices.ContainsFunc(taggedKeys(), func(k key) bool { return k.String() == name && c.gives(k) })
}

func (c Config) gives(k key) bool {
	return !slices.Contains(c.Kept, k.String()) && (len(c.Statements[k.String()]) > 0 || !k.atDefault(c))
}

// KeptIn lists the kept keys that are in force on a node of a cluster with these settings.
func (c Config) KeptIn(cluster Shared) []string {
	own := c.Shared()
	overruled := keysWhere(func(k key) bool { return k.cluster && !c.keepsOwn(k) && !same(own[k.String()], cluster[k.String()]) })
	return slices.DeleteFunc(slices.Clone(c.Kept), func(name string) bool {
		return slices.ContainsFunc(overruled, func(k key) bool { return k.String() == name })
	})
}

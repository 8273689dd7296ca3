package config

import (
	"maps"
	"slices"
	"strings"
)

// After returns what c means on a node whose files said was until now. A protection,
// an add-on and a cluster-wide key stay as they were if the files only say less of
// them, as they would if they were cut short or had lost a drop-in. Permissions lapse.
func (c Config) After(was Config) Config {
	c.Statements, c.Kept = maps.Clone(c.Statements), slices.Clone(c.Kept)
	file := c
	for _, k := range taggedKeys() {
		name := k.String()
		// What only an overlay has set may go with that.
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
		// To take the last of several off the list revokes a key, and must work.
		had, has := was.Backup.Recipients, now.Backup.Recipients
		return len(had) > 0 && (len(has) == 0 || slices.ContainsFunc(has, func(key string) bool { return !slices.Contains(had, key) }))
	case "monitoring.listen":
		return was.Monitoring.Listen == listenOff || now.Monitoring.Listen != "" && now.Monitoring.Listen != listenOff
	}
	return k.cluster || k.protects && !k.atDefault(was)
}

// saysLess reports whether some of the earlier statements of a key are gone or cut, and none is new.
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

// keep also holds on to the earlier statements, so that the next reading of the same files is no news.
func (c *Config) keep(name string, was Config, differs bool) {
	if before := was.Statements[name]; before != nil && c.Statements != nil {
		c.Statements[name] = before
	}
	if differs {
		c.Kept = append(c.Kept, name)
	}
}

// withoutLapsed takes from an add-on that is kept the consent and the dependencies that the files no longer have.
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

// Gives reports whether the files give a key a value, be it the default.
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

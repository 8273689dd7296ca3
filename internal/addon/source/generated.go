package source

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/addon/manifest"
)

// This file lets the passwords that a chart makes up outlast its upgrades. Under
// Helm a chart would look them up in the cluster, which 'helm template' cannot do.

// Generated names the keys of a chart's Secrets that have other values each time it is rendered.
type Generated []string

// shortestPassword keeps a value that could be part of any text from being replaced there.
const shortestPassword = 8

// findGenerated compares two renderings. It passes over texts that only contain
// something random, and so over certificates, which have to stay with their CA.
func findGenerated(first, second []*manifest.Object) (keys Generated) {
	values, again := secretValues(first), secretValues(second)
	for key, a := range values {
		const edge = shortestPassword / 2
		b := again[key]
		if len(a) >= shortestPassword && len(a) == len(b) && a[:edge] != b[:edge] && a[len(a)-edge:] != b[len(b)-edge:] {
			keys = append(keys, key)
		}
	}
	passwords := keys
	for key, a := range values {
		// A hash of a password is one line that does not show it.
		shows := slices.ContainsFunc(passwords, func(password string) bool { return strings.Contains(a, values[password]) })
		if passwords != nil && !shows && a != again[key] && len(a) >= shortestPassword && !strings.Contains(strings.TrimSpace(a), "\n") {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// Keep returns a rendering with the values of an earlier one, wherever it uses them.
func (g Generated) Keep(rendered, earlier []byte) ([]byte, error) {
	if g == nil || earlier == nil {
		return rendered, nil
	}
	now, errNow := manifest.Parse("the chart", rendered)
	before, errBefore := manifest.Parse("the chart in force", earlier)
	if err := errors.Join(errNow, errBefore); err != nil {
		return nil, err
	}
	made, had := secretValues(now), secretValues(before)
	var plain, quoted []string
	for _, key := range g {
		if old := had[key]; old != "" && made[key] != "" {
			plain, quoted = append(plain, made[key], old), append(quoted, inJSON(made[key]), inJSON(old))
		}
	}
	keep, encode := strings.NewReplacer(plain...), base64.StdEncoding.EncodeToString
	for _, value := range made {
		if kept := keep.Replace(value); kept != value {
			quoted = append(quoted, encode([]byte(value)), encode([]byte(kept)))
		}
	}
	return []byte(strings.NewReplacer(quoted...).Replace(string(rendered))), nil
}

func secretValues(objects []*manifest.Object) map[string]string {
	values := map[string]string{}
	for _, o := range objects {
		id := manifest.IDOf(o)
		if !id.Is("Secret") {
			continue
		}
		for key, text := range manifest.Map(o.Object, "data") {
			// The API names a value that is not base64.
			value, _ := base64.StdEncoding.DecodeString(fmt.Sprint(text))
			values[id.String()+" "+key] = string(value)
		}
		for key, text := range manifest.Map(o.Object, "stringData") {
			values[id.String()+" "+key] = fmt.Sprint(text)
		}
	}
	return values
}

func inJSON(text string) string {
	quoted, _ := json.Marshal(text) // A string always encodes.
	return string(quoted[1 : len(quoted)-1])
}

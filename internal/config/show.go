package config

import (
	"encoding/json"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// Show returns each setting by its dotted key as a plan shows it. It also
// returns the secret values that it has hidden.
func (c Config) Show() (settings map[string]string, secrets []string) {
	typed, hidden := secretsIn(reflect.ValueOf(c.Node)), Secret("").String()
	settings, secrets = map[string]string{}, slices.Clone(typed)
	for _, l := range leavesOf(c) {
		var texts []string
		if json.Unmarshal([]byte(l.json), &texts) != nil && json.Unmarshal([]byte("["+l.json+"]"), &texts) != nil {
			texts = nil // a number or a switch
		}
		shown := l.shown()
		switch {
		case shown == hidden:
			secrets = append(secrets, texts...)
		case slices.ContainsFunc(texts, func(text string) bool { return slices.Contains(typed, text) }),
			// An environment variable may hold anything under any name.
			slices.Contains(l.path, "extraEnvs") && l.path[len(l.path)-1] == "value":
			shown = hidden
		}
		settings[l.path.String()] = shown
	}
	return settings, secrets
}

// ShowArgs returns a component's command line without the values that a plan
// would hide in its config.
func ShowArgs(args []string) []string {
	shown := slices.Clone(args)
	for i, arg := range args {
		switch name, _, hasValue := strings.Cut(arg, "="); {
		case !strings.HasPrefix(name, "-") || !suggestsSecret(name):
		case hasValue:
			shown[i] = name + "=" + Secret(arg).String()
		case i+1 < len(args) && !strings.HasPrefix(args[i+1], "--"):
			shown[i+1] = Secret(arg).String()
		}
	}
	return shown
}

// secretsIn finds each [Secret] by its type, so that a new one cannot be forgotten.
func secretsIn(v reflect.Value) (secrets []string) {
	switch v.Kind() {
	case reflect.String:
		if v.Type() == reflect.TypeFor[Secret]() && v.Len() > 0 {
			return []string{v.String()}
		}
	case reflect.Struct:
		for _, field := range v.Fields() {
			secrets = append(secrets, secretsIn(field)...)
		}
	case reflect.Map, reflect.Slice:
		for _, item := range v.Seq2() {
			secrets = append(secrets, secretsIn(item)...)
		}
	}
	return secrets
}

var (
	secretName = regexp.MustCompile(`(?i)passw|passphrase|secret|token|credential|key$|key[-_]id$|urlheader$`)
	fileName   = regexp.MustCompile(`(?i)(file|dir|path)$`)
	userinfo   = regexp.MustCompile(`://[^/\s]*@|^[^/:\s]+:[^/\s]*@`)
)

func suggestsSecret(name string) bool {
	return secretName.MatchString(name) && !fileName.MatchString(name)
}

// isSecretKey reports whether the value at p must be hidden. It follows p through
// the config's types, so a new [Secret] is hidden without being listed anywhere.
func isSecretKey(p path) bool {
	t, last := reflect.TypeFor[Node](), p[len(p)-1]
	if !slices.ContainsFunc(fieldsOf(t), func(f field) bool { return f.key == p[0] }) {
		return suggestsSecret(last) // one of kubeadm's documents, whose types mark no secrets
	}
	for _, step := range p {
		switch t.Kind() {
		case reflect.Map, reflect.Slice:
			t = t.Elem()
		case reflect.Struct:
			fields := fieldsOf(t)
			at := slices.IndexFunc(fields, func(f field) bool { return f.key == step })
			if at < 0 || fields[at].hide == "always" {
				return true
			}
			if fields[at].hide == "by-name" {
				return suggestsSecret(last)
			}
			t = fields[at].typ
		}
	}
	// A list of scalars is a single value in a plan.
	return t == reflect.TypeFor[Secret]() || t == reflect.TypeFor[[]Secret]()
}

package config

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

// FuzzSecrets writes a secret, unquoted and with any characters around it, under
// each key that takes one. No fault and no change may show it.
func FuzzSecrets(f *testing.F) {
	for _, around := range [][2]string{
		{"", ""}, {"*", ""}, {"&", ""}, {"!", " a"}, {"a,", ""}, {"[", "]"}, {"{", "}"}, {`"`, ""}, {`"\`, `"`},
		{"%", ""}, {"@", ""}, {"|", ""}, {"a: ", ""}, {"a #", ""}, {"http://a:", "@b"}, {"http://a:", "%zz@b"},
	} {
		f.Add(around[0], around[1])
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		const secret = "hunter2"
		// What follows a line break is another key's, or a key itself.
		if strings.ContainsAny(before+after, "\r\n\u0085\u2028\u2029") {
			t.Skip()
		}
		for _, place := range []string{
			"join:\n  token: %s\n",
			"proxy:\n  https: %s\n",
			"registries:\n  a.example:\n    username: a\n    password: %s\n",
			"backup:\n  s3:\n    secretKey: %s\n",
			"distribution: k3s\nk3s:\n  token: %s\n",
			"distribution: k3s\nk3s:\n  override: %s\n",
		} {
			text := head + fmt.Sprintf(place, before+secret+after)
			c, err := testLoader().Parse("node.yaml", []byte(text), "")
			shown := fmt.Sprint(err)
			if err == nil {
				shown = fmt.Sprintf("%+v %+v", c, Diff(Default(), c))
			}
			if strings.Contains(shown, secret) {
				t.Errorf("%s\nshows its secret: %s", text, shown)
			}
		}
	})
}

// FuzzDropIn checks that merging is repeatable: the same drop-in twice gives
// what it gives once. Faults must name their place and stay within the limit.
func FuzzDropIn(f *testing.F) {
	for _, main := range examples(f) {
		f.Add(string(main), "labels: {a: b}\nnetwork: null")
		f.Add(head, string(main))
	}
	f.Add(head+"addons: [{name: net}]", "addons: [{name: net, state: absent}, {name: disks}]")
	f.Add(head, strings.Repeat("name: a\n", 2*maxFaults))

	f.Fuzz(func(t *testing.T, main, dropIn string) {
		if strings.Contains(main+dropIn, "File") {
			t.Skip("the result would depend on this machine's files")
		}
		files := map[string]string{"node.yaml": main, "node.yaml.d/a.yaml": dropIn}
		once, err := testLoader().Load(configDir(t, files))
		if err != nil {
			faults, ok := errors.AsType[Faults](err)
			if !ok || len(faults) > maxFaults+1 || faults[0].File == "" {
				t.Fatalf("not a bounded list of faults in files: %v", err)
			}
			return
		}
		files["node.yaml.d/b.yaml"] = dropIn
		twice, err := testLoader().Load(configDir(t, files))
		if err != nil && strings.Contains(err.Error(), "outgrows the limit") {
			t.Skip()
		}
		must(t, err)
		wantSame(t, twice, once)
	})
}

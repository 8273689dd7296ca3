package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/kubetend/kubetend/internal/artifact/testdata/world"
	"github.com/kubetend/kubetend/internal/base/layout"
)

func wantValidConfig(t *testing.T, file, text string) {
	t.Helper()
	var output strings.Builder
	if file != layout.ConfigFile || Run(t.Context(), []string{"validate", "-f", "-"}, strings.NewReader(text), &output, &output) != exitOK {
		t.Errorf("%s: %s", file, &output)
	}
}

// wantValidCommand parses a command line, and does not run it.
func wantValidCommand(t *testing.T, argv []string) {
	t.Helper()
	cmd, rest, err := Commands().Find(argv[1:])
	if err == nil {
		err = cmd.ParseFlags(rest)
	}
	if err == nil {
		err = cmd.ValidateArgs(cmd.Flags().Args())
	}
	if err != nil || path.Base(argv[0]) != "kubetend" {
		t.Errorf("%q: %v", argv, err)
	}
}

func TestTheCloudInitExample(t *testing.T) {
	data := world.Must(os.ReadFile("../../examples/cloud-init.yaml"))
	var example struct {
		Files    []struct{ Path, Permissions, Content string } `json:"write_files"`
		Commands [2]json.RawMessage                            `json:"runcmd"`
	}
	if err := yaml.UnmarshalStrict(data, &example); err != nil || !strings.HasPrefix(string(data), "#cloud-config\n") {
		t.Fatalf("not cloud-init's user data: %v", err)
	}
	config := example.Files[0]
	wantValidConfig(t, config.Path, config.Content)

	var script string
	var up []string
	if err := errors.Join(json.Unmarshal(example.Commands[0], &script), json.Unmarshal(example.Commands[1], &up)); err != nil {
		t.Fatal(err)
	}
	if out, err := exec.Command("sh", "-n", "-c", script).CombinedOutput(); err != nil {
		t.Errorf("the script: %v: %s", err, out)
	}
	wantValidCommand(t, up)
}

func TestTheAnsibleExample(t *testing.T) {
	for _, role := range []string{"control-plane", "worker"} {
		text := strings.ReplaceAll(string(world.Must(os.ReadFile("../../examples/ansible.yaml"))), "{{ node_role }}", role)
		var plays [1]struct {
			Tasks []struct {
				Copy    struct{ Dest, Content, Validate string } `json:"ansible.builtin.copy"`
				Command struct{ Cmd string }                     `json:"ansible.builtin.command"`
			}
		}
		if err := yaml.Unmarshal([]byte(text), &plays); err != nil {
			t.Fatal(err)
		}
		configs, commands := 0, 0
		for _, task := range plays[0].Tasks {
			if task.Copy.Content != "" {
				configs++
				wantValidConfig(t, task.Copy.Dest, task.Copy.Content)
			}
			if line := cmp.Or(task.Command.Cmd, task.Copy.Validate); line != "" {
				commands++
				wantValidCommand(t, strings.Fields(line))
			}
		}
		if configs == 0 || commands == 0 {
			t.Errorf("found %d configs and %d commands", configs, commands)
		}
	}
}

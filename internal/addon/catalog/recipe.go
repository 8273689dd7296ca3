package catalog

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"text/template"

	"sigs.k8s.io/yaml"

	"github.com/kubetend/kubetend/internal/addon/manifest"
	"github.com/kubetend/kubetend/internal/config"
)

// recipe is what an entry's template yields.
type recipe struct {
	Stages   []part `json:"stages"`
	Teardown part   `json:"teardown"`
	// Patches and Images may find nothing to change in another version.
	Patches   []config.Patch     `json:"patches"`
	Images    map[string]string  `json:"images"`
	Ready     []config.ReadyRule `json:"ready"`
	HandsOver bool               `json:"handsOver"`
	// Siblings are images that the operator finds beside its own, with its tag.
	Siblings  []string          `json:"siblings"`
	Leftovers []json.RawMessage `json:"leftovers"`
}

type part struct {
	Files   []string          `json:"files"`
	Objects []json.RawMessage `json:"objects"`
}

// input is what a template sees.
type input struct {
	config.AddonOptions
	Facts
	Version, NoProxy string
	Absent           bool
}

// Scale is how many there are of each controller.
func (in input) Scale() int {
	most := 3
	if len(in.TieBreakers) > 0 {
		most = 2
	}
	return cmp.Or(in.Replicas, min(max(len(in.Hosts), 1), most))
}

func (p Package) recipe(facts Facts) (r recipe, err error) {
	if p.Own {
		return recipe{Stages: []part{{Files: []string{ChartFile, OwnFile}}}}, nil
	}
	entry, known := Find(p.Spec.Name)
	if !known {
		return r, fmt.Errorf("the catalogue of this kubetend has no %s; upgrade it on every control plane", p.Spec.Name)
	}
	var text bytes.Buffer
	t, err := template.New(entry.Name).Funcs(p.functions()).Parse(entry.template)
	if err == nil {
		err = t.Execute(&text, input{p.Spec.Options, facts, p.Spec.Version, p.NoProxy, p.Spec.State == config.Absent})
	}
	if err == nil {
		err = yaml.UnmarshalStrict(text.Bytes(), &r)
	}
	return r, err
}

func (p Package) objects(of part) ([]*manifest.Object, error) {
	var data []byte
	for _, name := range of.Files {
		data = append(data, p.Files[name]...)
	}
	for _, raw := range of.Objects {
		data = append(data, raw...)
	}
	return manifest.Parse(p.Spec.Name, data)
}

package config

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kubetend/kubetend/internal/base/release"
)

const (
	keyFix   = "use up to 63 letters, digits, -, _ and ., with a letter or digit at each end, after an optional prefix such as example.com/"
	valueFix = "use up to 63 letters, digits, -, _ and ., with a letter or digit at each end"
	nameFix  = "use lower-case letters, digits, - and ., with a letter or digit at each end"
)

func (d *draft) checkNode(n *Node) {
	d.checkVersion(n.Version, n.Distribution)
	d.checkDistribution(n)
	// The name is also the value of the label kubernetes.io/hostname.
	if n.Name != "" && (!isDomain(n.Name) || len(n.Name) > validation.LabelValueMaxLength) {
		d.fault(path{"name"}, quote(n.Name)+" is not a valid Node name", nameFix+", at most 63 in all")
	}
	d.checkMetadata(n)
	d.checkTaints(n.Taints)
	d.checkRuntime(&n.Runtime)
	for i, dir := range n.Hooks.Dirs {
		d.checkPath(keys("hooks.dirs").index(i), dir)
	}
	if n.Hooks.Timeout <= 0 {
		d.fault(keys("hooks.timeout"), "must be longer than zero", "write a duration such as 90s")
	}
}

func (d *draft) checkNames(key, kind string, given, known []string) {
	for i, name := range given {
		if !slices.Contains(known, name) {
			d.fault(keys(key).index(i), "unknown "+kind+" "+quote(name), suggest(name, known))
		}
	}
}

func (d *draft) checkVersion(text string, of Distribution) {
	if text == "" {
		return
	}
	v, err := version.ParseSemantic(text)
	switch {
	case of == K3s && (err != nil || !k3sRelease.MatchString(text)):
		d.fault(path{"version"}, quote(text)+" is not a version of k3s", "write the whole name of a release, such as "+release.DefaultK3s)
		return
	case of != K3s && (err != nil || !kubernetesRelease.MatchString(text)):
		d.fault(path{"version"}, quote(text)+" is not a Kubernetes version", "write all three numbers of a release, such as "+release.NewestKubernetes)
		return
	}
	if oldest := version.MustParseSemantic(release.OldestKubernetes).WithPatch(0); v.LessThan(oldest) {
		d.fault(path{"version"}, text+" is older than this release of kubetend supports", fmt.Sprintf("use v%d.%d or later", oldest.Major(), oldest.Minor()))
	}
}

func (d *draft) checkWindow(w Window) {
	if w == (Window{}) {
		return
	}
	// An interval has no fixed start.
	if _, err := parseSchedule(w.Start); err != nil || strings.Contains(w.Start, "@every") {
		d.fault(keys("upgrade.window.start"), "not a time in cron's form", `write one such as "0 2 * * SUN"`)
	}
	if w.Duration < Duration(time.Minute) {
		d.fault(keys("upgrade.window.duration"), "must be at least a minute", "write a duration such as 2h")
	}
}

func (d *draft) checkMetadata(n *Node) {
	for key, value := range n.Labels {
		switch {
		case len(validation.IsQualifiedName(key)) > 0:
			d.fault(path{"labels", key}, "not a valid label key", keyFix)
		case len(validation.IsValidLabelValue(value)) > 0:
			d.fault(path{"labels", key}, "not a valid label value", valueFix)
		}
	}
	const maxAnnotations = 256 << 10 // the API server's limit
	size := 0
	for key, value := range n.Annotations {
		size += len(key) + len(value)
		if len(validation.IsQualifiedName(strings.ToLower(key))) > 0 {
			d.fault(path{"annotations", key}, "not a valid annotation key", keyFix)
		}
	}
	if size > maxAnnotations {
		d.fault(path{"annotations"}, "larger than Kubernetes' limit of 256 KiB", "shorten or remove some")
	}
}

func (d *draft) checkTaints(taints []Taint) {
	seen := map[Taint]bool{}
	for i, taint := range taints {
		p := path{"taints"}.index(i)
		if len(validation.IsQualifiedName(taint.Key)) > 0 {
			d.fault(p.key("key"), quote(taint.Key)+" is not a valid taint key", keyFix)
		}
		if len(validation.IsValidLabelValue(taint.Value)) > 0 {
			d.fault(p.key("value"), "not a valid taint value", valueFix)
		}
		taint.Value = ""
		switch {
		case taint.Effect == "":
			d.fault(p.key("effect"), "is missing", "add NoSchedule, PreferNoSchedule or NoExecute")
		case seen[taint]:
			d.fault(p, "an earlier taint has the same key and effect", "keep one of them")
		}
		seen[taint] = true
	}
}

func (d *draft) checkRuntime(r *Runtime) {
	if r.Endpoint == "" {
		return
	}
	socket := strings.TrimPrefix(r.Endpoint, "unix://")
	if !isAbsolute(socket) {
		d.fault(keys("runtime.endpoint"), "not the address of a Unix socket", "write one such as unix:///run/containerd/containerd.sock")
	}
	r.Endpoint = "unix://" + filepath.Clean(socket)
}

// checkPath does not quote the path, which may be a secret put under the wrong key.
func (d *draft) checkPath(p path, file string) bool {
	ok := isAbsolute(file)
	if !ok {
		d.fault(p, "not an absolute path", "write the whole path, starting with /")
	}
	return ok
}

func isAbsolute(file string) bool {
	return filepath.IsAbs(file) && !strings.ContainsFunc(file, unicode.IsControl)
}

func isDomain(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }

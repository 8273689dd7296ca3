package source

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/addon/manifest"
	"github.com/kubetend/kubetend/internal/base/command"
	"github.com/kubetend/kubetend/internal/base/logfile"
	"github.com/kubetend/kubetend/internal/host"
)

const helmTimeout = 2 * time.Minute

// helm names the part by its inputs, as a chart may make new keys and passwords each time.
func (l *load) helm(ctx context.Context) (Part, error) {
	a := l.Addon
	chart, err := l.locate(ctx, a.Helm.Chart, "")
	if err != nil {
		return Part{}, err
	}
	namespace := cmp.Or(a.Namespace, metav1.NamespaceDefault)
	args := []string{"template", a.Name, chart, "--namespace", namespace, "--include-crds", "--skip-tests"}
	if version := l.Config.Version; version != "" {
		args = append(args, "--kube-version", version)
	}
	var inputs []string
	values := map[string]string{}
	for i, path := range slices.Concat([]string{chart}, a.Helm.Values) {
		if i > 0 {
			// Helm splits this flag's value as a line of CSV.
			args = append(args, "--values", `"`+strings.ReplaceAll(path, `"`, `""`)+`"`)
		}
		err := l.walk(path, func(string) bool { return true }, func(file string, data []byte) error {
			// The chart's own values would take the place of the operator's.
			if i > 0 {
				if values[path] = manifest.Digest(data); isBlank(data) {
					return fmt.Errorf("%s: it is empty; write {} if it is to have no values", path)
				}
			}
			inputs = append(inputs, strings.TrimPrefix(strings.TrimPrefix(file, path), "/"), manifest.Digest(data))
			return nil
		})
		if err != nil {
			return Part{}, err
		}
	}
	program, installed := host.Program("helm")
	if l.checking {
		return Part{}, nil
	} else if !installed {
		return Part{}, errors.New("a chart needs helm; install it, or bring the add-on in a bundle")
	}
	objects, err := render(ctx, program, args)
	if err != nil {
		return Part{}, err
	}
	var again []*manifest.Object
	if len(secretValues(objects)) > 0 {
		if again, err = render(ctx, program, args); err != nil {
			return Part{}, err
		}
	}
	part, err := partOf(withNamespace(objects, namespace))
	part.Digest, part.Values, part.Generated = manifest.Digest(inputs), values, findGenerated(objects, again)
	return part, err
}

func render(ctx context.Context, program string, args []string) ([]*manifest.Object, error) {
	text, err := output(ctx, program, args)
	if err != nil {
		return nil, err
	}
	objects, err := manifest.Parse("the output of helm", text)
	return slices.DeleteFunc(objects, isLaterHook), err
}

func output(ctx context.Context, program string, args []string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, helmTimeout)
	defer cancel()
	var stderr bytes.Buffer
	cmd := command.New(ctx, program, args...)
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start helm: %w", err)
	}
	text, err := io.ReadAll(io.LimitReader(stdout, manifest.MaxSize+1))
	if len(text) > manifest.MaxSize {
		cancel()
		err = fmt.Errorf("its output is over the limit of %d MiB", manifest.MaxSize>>20)
	}
	if err = cmp.Or(err, cmd.Wait()); err != nil {
		return nil, fmt.Errorf("helm template: %w\n%s", err, logfile.Excerpt(stderr.String()))
	}
	return text, nil
}

// isLaterHook picks out hooks that an install does not run. One for a deletion may well destroy data.
func isLaterHook(o *manifest.Object) bool {
	events, isHook := o.GetAnnotations()["helm.sh/hook"]
	return isHook && !strings.Contains(events, "install")
}

// withNamespace adds the release's namespace, which charts expect to be there.
func withNamespace(objects []*manifest.Object, name string) []*manifest.Object {
	has := slices.ContainsFunc(objects, func(o *manifest.Object) bool { return manifest.IDOf(o).Is("Namespace") && o.GetName() == name })
	if has || name == metav1.NamespaceDefault || name == metav1.NamespaceSystem {
		return objects
	}
	return append(objects, &manifest.Object{Object: map[string]any{"apiVersion": "v1", "kind": "Namespace", "metadata": map[string]any{"name": name}}})
}

// checkValues fails if a bundle's chart has been rendered with other values than this host has or has had.
func (l *load) checkValues(packed Part) error {
	for _, path := range l.Addon.Helm.Values {
		if errors.Is(l.touch(path), fs.ErrNotExist) && !slices.Contains(l.Local, path) {
			continue
		}
		l.FromHost = append(l.FromHost, path)
		if data, err := readFile(path); err != nil || manifest.Digest(data) != packed.Values[path] {
			return fmt.Errorf("the bundle's chart was not rendered with this host's %s; bring helm and the chart here, or make the bundle with that file", path)
		}
	}
	return nil
}

package sim

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/host/podnet"
	"github.com/kubetend/kubetend/internal/host/supervisor"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/state"
)

// The releases of containerd. No pod starts on the broken one.
const (
	oldRuntime    = "2.2.0"
	newRuntime    = "2.3.0"
	brokenRuntime = "2.3.9"
)

func (h *machine) runtimeRuns() bool { return h.runtimeVersion() != "" }

// runtimeVersion returns that of the one that runs, or "".
func (h *machine) runtimeVersion() string {
	if c := h.children[runtimeName]; c != nil && c.status.Running {
		return filepath.Base(filepath.Dir(c.spec.Path))
	}
	if main := h.main(); h.services[runtimeName].running || main != nil && main.spec.Name == k3sName {
		return oldRuntime
	}
	return ""
}

// runtimes implements [member.Runtimes].
type runtimes struct{ *process }

func (r runtimes) Choose(context.Context, config.Runtime) (chosen cri.Runtime, err error) {
	err = r.observe(func() error {
		managed := !r.host.services[runtimeName].enabled
		chosen = cri.Runtime{Kind: config.Containerd, Endpoint: "unix:///run/containerd/containerd.sock", Managed: managed, OwnsData: managed, OwnPrograms: managed}
		return nil
	})
	return chosen, err
}

func (runtimes) Embed(in state.Folders) cri.Runtime {
	return cri.Runtime{Kind: config.Containerd, Endpoint: "unix://" + in.State + "/containerd.sock", OwnsData: true, Within: in}
}

func (r runtimes) Setup(context.Context, cri.Runtime, cri.Settings) (member.RuntimeSetup, error) {
	spec := supervisor.Spec{Name: runtimeName, Path: filepath.Join("/", artifacts(r).Runtime()[0].Version, runtimeName)}
	return member.RuntimeSetup{Spec: spec, Installed: true, Install: func() error { return nil }}, nil
}

func (r runtimes) Dial(cri.Runtime) (member.CRI, error) { return runtimeClient(r), nil }
func (runtimes) Scrub(cri.Runtime) error                { return nil }
func (runtimes) Stamp(cri.Runtime, podnet.Dirs) string  { return "" }
func (runtimes) CheckStore(context.Context, cri.Runtime) (cri.StoreDamage, error) {
	return cri.StoreDamage{}, nil
}
func (runtimes) Wake(cri.Runtime) error { return nil }

func (r runtimes) EndContainers(cri.Runtime) error {
	return r.effect("end the containers", func() error { clear(r.host.pods); return nil })
}

func (r runtimes) Remove(which cri.Runtime) error {
	if !which.Managed && !which.Embedded() {
		return nil
	}
	return r.EndContainers(which)
}

// runtimeClient implements [member.CRI]. It has every image, and no pods but the static ones.
type runtimeClient struct{ *process }

func (c runtimeClient) Version(context.Context) (version string, err error) {
	err = c.observe(func() error {
		if version = c.host.runtimeVersion(); version == "" {
			return errRefused
		}
		return nil
	})
	return version, err
}

func (c runtimeClient) Healthy(ctx context.Context) error {
	_, err := c.Version(ctx)
	return err
}

func (c runtimeClient) change(ctx context.Context, name string, do func()) error {
	if err := c.Healthy(ctx); err != nil {
		return err
	}
	return c.effect(name, func() error { do(); return nil })
}

func (c runtimeClient) Containers(ctx context.Context, _ string) (list []cri.Container, err error) {
	c.locked(func() {
		for name, pod := range c.host.pods {
			list = append(list, cri.Container{ID: name, Name: name, PodName: name, Running: pod.death == nil, Exited: pod.death != nil, Created: pod.since})
		}
	})
	return list, c.Healthy(ctx)
}

func (c runtimeClient) EndPods(ctx context.Context, names []string) error {
	return c.change(ctx, "end pods", func() {
		maps.DeleteFunc(c.host.pods, func(name string, _ *staticPod) bool { return slices.Contains(names, name) })
	})
}

func (c runtimeClient) RemoveDead(ctx context.Context, dead cri.Container) error {
	return c.EndPods(ctx, []string{dead.PodName})
}

func (c runtimeClient) RemovePods(ctx context.Context) error {
	return c.change(ctx, "remove the pods", func() { clear(c.host.pods) })
}

func (c runtimeClient) EnsureImages(ctx context.Context, _ cri.Images) error {
	return c.change(ctx, "load images", func() {})
}

func (c runtimeClient) TrySandbox(ctx context.Context, _ string, _ bool) error {
	if version, err := c.Version(ctx); version != brokenRuntime {
		return err
	}
	return errors.New("this runtime is broken")
}

func (runtimeClient) Close() error { return nil }
func (runtimeClient) Death(context.Context, string) (cri.Death, error) {
	return cri.Death{ExitCode: 1}, nil
}
func (runtimeClient) PID(context.Context, string) (int, error)                     { return 1, nil }
func (runtimeClient) CgroupDriver(context.Context) (string, error)                 { return "", nil }
func (runtimeClient) CNIDirs(context.Context) ([]string, string, error)            { return nil, "", nil }
func (runtimeClient) Missing(context.Context, []string) ([]string, error)          { return nil, nil }
func (runtimeClient) Lacking(context.Context, cri.Images) ([]string, error)        { return nil, nil }
func (runtimeClient) CompareImage(context.Context, string, bool) ([]string, error) { return nil, nil }
func (runtimeClient) Unpin(context.Context) error                                  { return nil }
func (runtimeClient) UnpinOtherTags(context.Context, []string) error               { return nil }
func (runtimeClient) RemoveSystemPods(context.Context, string) error               { return nil }
func (runtimeClient) RemoveFuturePods(context.Context, time.Time) (int, error)     { return 0, nil }

func (runtimeClient) NeverStarted(context.Context, map[string]bool) ([]string, map[string]bool, error) {
	return nil, nil, nil
}

func (runtimeClient) Sandboxes(context.Context) (map[string]bool, error) {
	return map[string]bool{}, nil
}
func (runtimeClient) StopSandbox(context.Context, string) error                 { return nil }
func (runtimeClient) RestoreSnapshots(context.Context, map[string]string) error { return nil }

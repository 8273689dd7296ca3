package kubeadm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/logfile"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/host/supervisor"
)

const (
	// shortRun tells a component that cannot start from one that lost its etcd
	// or its lease, which takes longer.
	shortRun = 10 * time.Second
	// backedOff is how long a container must stay dead to show that kubelet is backing off. kubelet
	// restarts a container at once after its first failure.
	backedOff = 20 * time.Second
)

// askFunc calls a component's health endpoint, at the address in its manifest.
type askFunc func(context.Context, *manifest) error

// instance follows one static pod from probe to probe.
type instance struct {
	prober
	name string
	// shortLived is the ID of the last container that failed within shortRun.
	shortLived string
	// manifest caches the parsed form of text.
	text     []byte
	manifest *manifest
}

// staticPod returns a probe that first proves the running container to be made
// from the current manifest: an old one may still be answering.
func (p prober) staticPod(name string, ask askFunc) health.Probe {
	i := &instance{prober: p, name: name}
	return health.Probe{Name: name, Check: func(ctx context.Context) error {
		m, err := i.readManifest()
		if err != nil {
			return health.Failing(manifestOf(name)+" is missing or damaged", err.Error(), "kubetend writes it again by itself")
		}
		if err := i.current(ctx, m); err != nil {
			return err
		}
		if err = ask(ctx, m); err == nil || errors.As(err, new(*problem.Problem)) {
			return err
		}
		return health.Failing(name+" is not healthy", err.Error(), "see 'kubetend logs "+name+"'")
	}}
}

// readManifest parses the file only if it has changed, as that costs more than all the rest of a probe.
func (i *instance) readManifest() (*manifest, error) {
	text, err := os.ReadFile(manifestOf(i.name))
	if err == nil && (i.manifest == nil || !bytes.Equal(text, i.text)) {
		i.text = text
		i.manifest, err = parseManifest(text)
	}
	return i.manifest, err
}

// containers lets the probes of one round, which run side by side, share one listing.
func (p prober) containers(ctx context.Context) ([]cri.Container, error) {
	list, err, _ := p.listing.Do("", func() (any, error) { return p.running.Runtime.Containers(ctx, systemNamespace) })
	return slices.Clone(list.([]cri.Container)), err
}

func (i *instance) current(ctx context.Context, m *manifest) error {
	containers, err := i.containers(ctx)
	if err != nil {
		return health.Failing("the state of "+i.name+" is unknown", err.Error(), "bring the container runtime back")
	}
	containers = slices.DeleteFunc(containers, func(c cri.Container) bool {
		return c.Name != i.name || c.PodName != i.name+"-"+i.node.Config.Name || !c.Running && !c.Exited
	})
	isCurrent := func(c cri.Container) bool {
		return c.PodAnnotations[revisionAnnotation] == m.Annotations[revisionAnnotation]
	}
	// The old container may answer for the new one until it has stopped.
	if slices.ContainsFunc(containers, func(c cri.Container) bool { return c.Running && !isCurrent(c) }) {
		return health.Failing("the old "+i.name+" has not ended", "", "see 'kubetend logs kubelet'")
	}
	at := slices.IndexFunc(containers, isCurrent)
	if at < 0 {
		return i.notStarted()
	}
	if containers[at].Running {
		return nil
	}
	return i.explainDeath(ctx, containers[at].ID)
}

func (i *instance) explainDeath(ctx context.Context, id string) error {
	death, err := i.running.Runtime.Death(ctx, id)
	// kubelet may have just removed the container.
	if err != nil || !isRecent(death, i.name, i.running) {
		return i.notStarted()
	}
	exit := fmt.Sprint("exit status ", death.ExitCode)
	evidence := logfile.Excerpt(death.Output + "\n" + death.Message)
	remedy := "put right what it reports; 'kubetend logs " + i.name + "' has its whole log"

	// A container that could not be executed has no start time.
	if death.ExitCode != 0 && (death.Started.Unix() <= 0 || death.Finished.Sub(death.Started) < shortRun) {
		if i.shortLived != "" && i.shortLived != id || time.Since(death.Finished) > backedOff {
			return health.CrashLoop(i.name, exit, evidence, remedy)
		}
		i.shortLived = id
	}
	return health.Failing(fmt.Sprintf("%s has exited (%s)", i.name, exit), evidence, remedy)
}

// isRecent reports whether a container died under the current kubelet and manifest. When a manifest
// is put back, as in a retried upgrade, the container that its removal stopped is still listed.
func isRecent(death cri.Death, name string, running distro.Running) bool {
	// A time in the future is from before the clock was set back.
	if manifest, err := os.Stat(manifestOf(name)); err == nil && death.Finished.Before(manifest.ModTime()) && manifest.ModTime().Before(time.Now()) {
		return false
	}
	return death.Finished.After(running.Child(kubelet).Since)
}

// notStarted quotes kubelet's last complaint about the pod, if it has one.
func (i *instance) notStarted() error {
	// The log only adds evidence; the finding stands without it.
	log, _ := logfile.Tail(supervisor.LogPath(layout.LogDir, kubelet), 200)
	evidence := ""
	for line := range strings.Lines(log) {
		if strings.HasPrefix(line, "E") && !strings.Contains(line, "connection refused") &&
			(strings.Contains(line, systemNamespace+"/"+i.name+"-") || strings.Contains(line, manifestOf(i.name))) {
			evidence = line
		}
	}
	return health.Failing(i.name+" has not started", logfile.Excerpt(evidence), "see 'kubetend logs kubelet'")
}

// OutdatedPods implements [distro.Driver].
func (Driver) OutdatedPods(ctx context.Context, node distro.Node, running distro.Running) (names []string, err error) {
	containers, err := running.Runtime.Containers(ctx, systemNamespace)
	etcdStays := false
	for _, pod := range podsOf(node) {
		// The probe reports a damaged manifest.
		m, damaged := parseManifest(readTree(pod.manifest())[pod.manifest()])
		for _, c := range containers {
			if damaged != nil || !c.Running || c.PodName != pod.name+"-"+node.Config.Name {
				continue
			}
			// An API server without its etcd makes kubelet wait for minutes before it starts any pod.
			if c.PodAnnotations[revisionAnnotation] != m.Annotations[revisionAnnotation] || pod.name == apiServer && !etcdStays {
				names = append(names, c.PodName)
			} else if pod.name == etcd {
				etcdStays = true
			}
		}
	}
	return names, err
}

// Deaths implements [distro.Driver].
func (Driver) Deaths(ctx context.Context, node distro.Node, running distro.Running) (map[string]string, error) {
	containers, err := running.Runtime.Containers(ctx, systemNamespace)
	deaths := map[string]string{}
	for _, pod := range podsOf(node) {
		newest := slices.IndexFunc(containers, func(c cri.Container) bool { return c.Name == pod.name && c.PodName == pod.name+"-"+node.Config.Name })
		if newest < 0 || !containers[newest].Exited {
			continue
		}
		// Skip a container that has just been removed.
		if death, err := running.Runtime.Death(ctx, containers[newest].ID); err == nil && isRecent(death, pod.name, running) {
			deaths[pod.name] = logfile.Excerpt(death.Output + "\n" + death.Message)
		}
	}
	return deaths, err
}

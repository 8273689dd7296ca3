package kubeadm

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/kubetend/kubetend/internal/distro"
)

// The control plane's components.
const (
	etcd              = distro.Datastore
	apiServer         = distro.API
	controllerManager = "kube-controller-manager"
	scheduler         = "kube-scheduler"
)

// revisionAnnotation is a hash of a manifest and the files that its component reads only at start.
// It makes kubelet restart the pod when any of them changes, and distinguishes the new instance from
// the old.
const revisionAnnotation = "kubetend.io/revision"

// staticPod is a component and the files that belong to its revision.
type staticPod struct {
	name  string
	reads []string
}

func staticPods() []staticPod {
	return []staticPod{
		{etcd, []string{etcdServerPair.cert()}},
		{apiServer, []string{apiServerPair.cert(), encryptionFile}},
		{controllerManager, []string{controllerManagerConf}},
		{scheduler, []string{schedulerConf}},
	}
}

// podsOf lists the components that a node runs now. A learner runs only etcd: an API server would
// crash on it and make kubelet back off.
func podsOf(node distro.Node) []staticPod {
	switch {
	case !node.Config.Role.Votes():
		return nil
	case node.Cluster.Learner:
		return staticPods()[:1]
	default:
		return staticPods()
	}
}

func (p staticPod) manifest() string { return manifestOf(p.name) }
func manifestOf(name string) string  { return manifestDir + "/" + name + ".yaml" }

// manifest is a static pod with one container or more.
type manifest struct{ corev1.Pod }

func parseManifest(data []byte) (*manifest, error) {
	var m manifest
	if err := yaml.Unmarshal(data, &m.Pod); err != nil {
		return nil, err
	}
	if len(m.Spec.Containers) == 0 {
		return nil, errors.New("it has no container")
	}
	return &m, nil
}

// flag returns the value of one of the component's flags, or "".
func (m *manifest) flag(name string) string {
	for _, word := range slices.Backward(m.Spec.Containers[0].Command) {
		if value, ok := strings.CutPrefix(word, "--"+name+"="); ok {
			return value
		}
	}
	return ""
}

func (m *manifest) setFlag(name, value string) {
	command := &m.Spec.Containers[0].Command
	*command = slices.DeleteFunc(*command, func(word string) bool { return strings.HasPrefix(word, "--"+name+"=") })
	*command = append(*command, "--"+name+"="+value)
}

func (t tree) finishManifests(node distro.Node) error {
	pods := podsOf(node)
	for _, later := range staticPods()[len(pods):] {
		delete(t, later.manifest())
	}
	for _, pod := range pods {
		m, err := parseManifest(t[pod.manifest()])
		if err != nil {
			return fmt.Errorf("read kubeadm's %s: %w", pod.manifest(), err)
		}
		m.fitProbes()
		// Given an empty folder, etcd would otherwise found a new cluster under the old name.
		if pod.name == etcd {
			m.setFlag("initial-cluster-state", "existing")
		}
		if pod.name == etcd && (node.Cluster.Learner || node.Cluster.Peers != nil) {
			m.setFlag("initial-cluster", strings.Join(node.Cluster.Peers, ","))
		}
		sum := sha256.New()
		if !node.Config.Components.StockTiming {
			m.hastenStartup()
			sum.Write([]byte("hastened"))
		}
		for _, path := range append(pod.reads, pod.manifest()) {
			sum.Write(t[path])
		}
		metav1.SetMetaDataAnnotation(&m.ObjectMeta, revisionAnnotation, fmt.Sprintf("%.8x", sum.Sum(nil)))
		if t[pod.manifest()], err = yaml.Marshal(m.Pod); err != nil {
			return err
		}
	}
	return nil
}

// fitProbes makes kubelet's probes follow the component's flags. Those that
// kubeadm writes do not, and kubelet would kill a healthy component.
func (m *manifest) fitProbes() {
	container := &m.Spec.Containers[0]
	port, err := strconv.ParseInt(m.flag("secure-port"), 10, 32)
	hasPort := err == nil
	if hasPort && len(container.Ports) == 1 {
		container.Ports[0].ContainerPort = int32(port)
	}
	// An authentication config can turn anonymous requests off as well.
	anonymous, err := strconv.ParseBool(m.flag("anonymous-auth"))
	locked := m.Name == apiServer && (err == nil && !anonymous || m.flag("authentication-config") != "")

	for _, probe := range []*corev1.Probe{container.StartupProbe, container.LivenessProbe, container.ReadinessProbe} {
		if probe == nil || probe.HTTPGet == nil {
			continue
		}
		if hasPort && probe.HTTPGet.Port.Type == intstr.Int {
			probe.HTTPGet.Port = intstr.FromInt32(int32(port))
		}
		if locked {
			probe.ProbeHandler = corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Host: probe.HTTPGet.Host, Port: probe.HTTPGet.Port}}
		}
	}
}

// hastenStartup makes the startup probe run every second, with the same total time, so that a pod
// counts as started as soon as it is up.
func (m *manifest) hastenStartup() {
	if p := m.Spec.Containers[0].StartupProbe; p != nil {
		p.FailureThreshold, p.InitialDelaySeconds, p.PeriodSeconds = p.InitialDelaySeconds+p.FailureThreshold*p.PeriodSeconds, 0, 1
		// Probes run one after another. With kubeadm's timeout of 15 seconds, a hung component would last an hour.
		p.TimeoutSeconds = 3
	}
}

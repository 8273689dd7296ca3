package kubeadm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/util/cert"

	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
)

// This file finds what has been changed by hand: the difference between the
// node's files and those that kubeadm renders from its stored settings.

// podSettings are the fields by which a ClusterConfiguration can change a static pod.
type podSettings struct {
	ExtraArgs    args            `json:"extraArgs,omitempty"`
	ExtraEnvs    []corev1.EnvVar `json:"extraEnvs,omitempty"`
	ExtraVolumes []hostVolume    `json:"extraVolumes,omitempty"`
}

type hostVolume struct {
	Name      string               `json:"name"`
	HostPath  string               `json:"hostPath"`
	MountPath string               `json:"mountPath"`
	ReadOnly  bool                 `json:"readOnly,omitempty"`
	PathType  *corev1.HostPathType `json:"pathType,omitempty"`
}

type controlPlaneSettings struct {
	APIServer         podSettings `json:"apiServer,omitzero"`
	ControllerManager podSettings `json:"controllerManager,omitzero"`
	Scheduler         podSettings `json:"scheduler,omitzero"`
	Etcd              struct {
		Local podSettings `json:"local,omitzero"`
	} `json:"etcd,omitzero"`
}

func (e *examination) readManifests(ctx context.Context) error {
	live := map[string]*manifest{}
	for _, pod := range staticPods() {
		var err error
		if live[pod.name], err = liveManifest(pod.name); err != nil {
			return err
		}
	}
	if image := live[apiServer].Spec.Containers[0].Image; !strings.HasSuffix(image, ":"+e.Config.Version) {
		return distro.Unadoptable("its kubelet has "+e.Config.Version+", and its API server is "+image, "finish the upgrade")
	}
	if err := e.readNetworks(live); err != nil {
		return err
	}
	e.Config.Secrets.EncryptAtRest = live[apiServer].flag(encryptionFlag) == encryptionFile && e.live.encrypts()

	roots, errRoots := e.live.rootsOfTrust(true)
	rendered, err := runPhases(ctx, roots, phase{"certs apiserver", e.self()}, phase{"control-plane all", e.self()}, phase{"etcd local", e.self()})
	var s controlPlaneSettings
	if err := errors.Join(errRoots, err, json.Unmarshal(e.Config.Documents.Cluster, &s), e.readSANs(rendered)); err != nil {
		return err
	}
	settings := map[string]*podSettings{etcd: &s.Etcd.Local, apiServer: &s.APIServer, controllerManager: &s.ControllerManager, scheduler: &s.Scheduler}
	for _, pod := range staticPods() {
		want, err := parseManifest(rendered[pod.manifest()])
		if err != nil {
			return fmt.Errorf("read kubeadm's %s: %w", pod.manifest(), err)
		}
		for _, loss := range settings[pod.name].follow(live[pod.name], want) {
			e.Losses = append(e.Losses, pod.manifest()+": "+loss)
		}
	}
	if e.OwnAddressing {
		s.ControllerManager.ExtraArgs = s.ControllerManager.ExtraArgs.or(map[string]string{"allocate-node-cidrs": "false"})
	}
	e.Config.Documents.Cluster, err = merge(e.Config.Documents.Cluster, s)
	return err
}

func (e *examination) readNetworks(live map[string]*manifest) (err error) {
	network, pods := &e.Config.Network, live[controllerManager].flag("cluster-cidr")
	network.ServiceCIDRs, err = distro.Prefixes(live[apiServer].flag("service-cluster-ip-range"))
	if e.OwnAddressing = pods == ""; err == nil && !e.OwnAddressing {
		network.PodCIDRs, err = distro.Prefixes(pods)
	}
	if err != nil {
		return distro.Unadoptable("its manifests name no usable networks: "+err.Error(), "correct them")
	}
	return nil
}

// readSANs finds the names that the API server's certificate has been given by hand.
func (e *examination) readSANs(rendered tree) error {
	names := func(t tree) ([]string, error) {
		certs, err := cert.ParseCertsPEM(t[apiServerPair.cert()])
		if err != nil {
			return nil, err
		}
		list := certs[0].DNSNames
		for _, ip := range certs[0].IPAddresses {
			list = append(list, ip.String())
		}
		return list, nil
	}
	have, errHave := names(e.live)
	want, errWant := names(rendered)
	e.Config.API.ExtraSANs = slices.DeleteFunc(have, func(name string) bool {
		// An earlier adoption has left its cluster's name.
		return slices.Contains(want, name) || strings.HasSuffix(name, token.ServerName(""))
	})
	return errors.Join(errHave, errWant)
}

func (m *manifest) flags() map[string][]string {
	return distro.Flags(slices.Concat(m.Spec.Containers[0].Command, m.Spec.Containers[0].Args))
}

// follow changes the settings so that they render the live manifest, and lists the differences that
// they cannot express.
func (s *podSettings) follow(live, rendered *manifest) []string {
	losses := slices.Concat(s.followFlags(live.flags(), rendered.flags()), s.followVolumes(live, rendered))
	have, want := live.Spec.Containers[0], rendered.Spec.Containers[0]
	for _, env := range have.Env {
		if !slices.ContainsFunc(want.Env, func(v corev1.EnvVar) bool { return equality.Semantic.DeepEqual(v, env) }) {
			s.ExtraEnvs = append(slices.DeleteFunc(s.ExtraEnvs, func(v corev1.EnvVar) bool { return v.Name == env.Name }), env)
		}
	}
	if have.Image != want.Image {
		losses = append(losses, "the image "+have.Image+", in whose place comes "+want.Image)
	}
	if !equality.Semantic.DeepEqual(have.Resources, want.Resources) {
		losses = append(losses, "its own resources")
	}
	if !equality.Semantic.DeepEqual(have.SecurityContext, want.SecurityContext) {
		losses = append(losses, "its own securityContext")
	}
	for _, c := range slices.Concat(live.Spec.InitContainers, live.Spec.Containers[1:]) {
		losses = append(losses, "the container "+c.Name)
	}
	return losses
}

func (s *podSettings) followFlags(have, want map[string][]string) (losses []string) {
	s.ExtraArgs = slices.DeleteFunc(s.ExtraArgs, func(a arg) bool { return a.Value == encryptionFile })
	for _, name := range slices.Sorted(maps.Keys(have)) {
		// These say how a member once joined, and etcd no longer reads them.
		if slices.Equal(have[name], want[name]) || name == "initial-cluster" || name == "initial-cluster-state" {
			continue
		}
		s.ExtraArgs = slices.DeleteFunc(s.ExtraArgs, func(a arg) bool { return a.Name == name })
		for _, value := range have[name] {
			s.ExtraArgs = append(s.ExtraArgs, arg{name, value})
		}
	}
	// These flags are added by kubetend, or follow from a config key that the node did not have.
	own := clusterDocument(distro.Node{Config: config.Default()})
	added := slices.Concat(own.APIServer.ExtraArgs, own.ControllerManager.ExtraArgs)
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if have[name] == nil && added.get(name) == "" && !slices.Contains([]string{"allocate-node-cidrs", "cluster-cidr", "service-cluster-ip-range"}, name) {
			losses = append(losses, "the absence of --"+name)
		}
	}
	return losses
}

func (s *podSettings) followVolumes(live, rendered *manifest) (losses []string) {
	want := rendered.hostVolumes()
	have := live.hostVolumes()
	for _, mount := range live.Spec.Containers[0].VolumeMounts {
		switch v, onHost := have[mount.MountPath]; {
		case onHost && v.HostPath == want[mount.MountPath].HostPath && v.ReadOnly == want[mount.MountPath].ReadOnly:
		case !onHost || live.Name == etcd:
			losses = append(losses, "the volume at "+mount.MountPath)
		default:
			s.ExtraVolumes = append(slices.DeleteFunc(s.ExtraVolumes, func(old hostVolume) bool { return old.Name == v.Name }), v)
		}
	}
	return losses
}

// hostVolumes returns the volumes that a ClusterConfiguration can express, by mount path.
func (m *manifest) hostVolumes() map[string]hostVolume {
	volumes := map[string]hostVolume{}
	for _, mount := range m.Spec.Containers[0].VolumeMounts {
		for _, v := range m.Spec.Volumes {
			if v.Name == mount.Name && v.HostPath != nil && mount.SubPath == "" {
				volumes[mount.MountPath] = hostVolume{v.Name, v.HostPath.Path, mount.MountPath, mount.ReadOnly, v.HostPath.Type}
			}
		}
	}
	return volumes
}

// Package cri chooses, configures and talks to a node's container runtime.
package cri

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/state"
)

// The problems that this package reports.
const (
	CodeUnreachable  problem.Code = "runtime-unreachable"
	CodeUnsupported  problem.Code = "runtime-unsupported"
	CodeAmbiguous    problem.Code = "runtime-ambiguous"
	CodeCRIDisabled  problem.Code = "runtime-cri-disabled"
	CodeNotInstalled problem.Code = "runtime-not-installed"
	CodeUnapplied    problem.Code = "runtime-settings-unapplied"
	CodeCredentials  problem.Code = "registry-credentials-conflict"
	CodeImageImport  problem.Code = "image-import-failed"
	CodeImagePull    problem.Code = "image-pull-failed"
	CodeNoLoader     problem.Code = "image-loader-missing"
)

// The runtimes' own default places, which a managed runtime keeps to so that
// stock tools find it.
const (
	containerdRoot     = "/var/lib/containerd"
	containerdState    = "/run/containerd"
	containerdEndpoint = "unix://" + containerdState + "/containerd.sock"

	crioRoot     = "/var/lib/containers/storage"
	crioState    = "/run/crio"
	crioEndpoint = "unix://" + crioState + "/crio.sock"
)

// configDir holds a managed runtime's configuration, and nothing else.
const configDir = layout.StateDir + "/runtime"

// Runtime is the container runtime that a node has chosen.
type Runtime state.Runtime

// Embedded reports whether the distribution runs it.
func (r Runtime) Embedded() bool { return state.Runtime(r).Embedded() }

// Embed returns the containerd that a distribution runs in its own folders.
func Embed(in state.Folders) Runtime {
	return Runtime{Kind: config.Containerd, Endpoint: "unix://" + in.State + "/containerd.sock", OwnsData: unused(in.Root), Within: in}
}

// Share returns a containerd that kubetend runs in folders where other programs use it too.
func Share(at state.Folders) Runtime {
	return Runtime{Kind: config.Containerd, Endpoint: "unix://" + at.State + "/containerd.sock", Managed: true, At: at}
}

func (r Runtime) folders() state.Folders {
	return cmp.Or(r.Within, r.At, state.Folders{Root: containerdRoot, State: containerdState})
}

// Folder is where the runtime keeps its data, unless a config of the host's has moved that.
func (r Runtime) Folder() string {
	if r.Kind == config.CRIO {
		return crioRoot
	}
	return r.folders().Root
}

// NeedsPrograms reports whether kubetend must bring containerd, its shim and runc.
func (r Runtime) NeedsPrograms() bool {
	return r.Managed && r.Kind == config.Containerd &&
		(r.OwnPrograms || slices.ContainsFunc([]string{"containerd", "containerd-shim-runc-v2", "runc"}, notInstalled))
}

// Unapplied warns of the settings in cfg that do not reach the runtime.
func (r Runtime) Unapplied(cfg config.Config) problem.List {
	var list problem.List
	warn := func(message, remedy string) {
		list = append(list, problem.Problem{Code: CodeUnapplied, Severity: problem.Warning, Message: message, Remedy: remedy})
	}
	if cfg.Runtime.SELinux && (!r.Managed || r.Kind != config.Containerd) {
		warn("runtime.selinux reaches only a containerd that kubetend runs",
			"Turn SELinux on in the runtime's own config, or for k3s with selinux: true in k3s.override, and remove runtime.selinux.")
	}
	if r.Managed || r.Embedded() {
		if r.Kind == config.CRIO && namesCA(cfg.Registries) {
			warn("caFile under registries does not reach CRI-O",
				"Copy each CA to /etc/containers/certs.d/HOST/ca.crt, and remove caFile from the config.")
		}
		return list
	}

	unit, place := "containerd", "/etc/containerd/certs.d/HOST/hosts.toml"
	if r.Kind == config.CRIO {
		unit, place = "crio", "/etc/containers/registries.conf.d/"
	}
	if len(cfg.Registries) > 0 {
		warn("the registries setting does not reach the host's own "+string(r.Kind),
			"Set mirrors in "+place+" and give pods imagePullSecrets, then remove registries from the config.")
	}
	if cfg.Proxy.HTTP != "" || cfg.Proxy.HTTPS != "" {
		warn("the proxy setting does not reach image pulls by the host's own "+string(r.Kind),
			"Set HTTP_PROXY, HTTPS_PROXY and NO_PROXY for it with `systemctl edit "+unit+"`, and restart it.")
	}
	return list
}

func (r Runtime) socket() string { return strings.TrimPrefix(r.Endpoint, "unix://") }

func notInstalled(program string) bool {
	_, ok := host.Program(program)
	return !ok
}

func failure(code problem.Code, message string, cause error, remedy string) *problem.Problem {
	p := &problem.Problem{Code: code, Severity: problem.Error, Message: message, Remedy: remedy}
	if cause != nil {
		p.Evidence = cause.Error()
	}
	return p
}

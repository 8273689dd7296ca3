package cri

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host"
)

// startupWait is how long a host's runtime that is on its way up is given.
const startupWait = 30 * time.Second

// Choose decides which runtime the node uses: the configured one, else the one
// that the host runs, else one that kubetend runs. It changes nothing.
func Choose(ctx context.Context, cfg config.Runtime) (Runtime, error) {
	if cfg.Endpoint != "" {
		return identify(ctx, cfg.Endpoint, false)
	}
	own := managed(cfg.Start)
	if host.Exists(recordFile) && host.Exists(containerdConfigFile) == (own.Kind == config.Containerd) {
		// kubetend set this runtime up and has lost its state since. What
		// answers on the socket now is its own child, not the host's.
		return own, nil
	}

	var found []Runtime
	var obstacle error
	for _, standard := range []struct{ endpoint, unit string }{
		{containerdEndpoint, "containerd.service"},
		{crioEndpoint, "crio.service"},
	} {
		expected := enabled(standard.unit)
		if !expected && !listening(ctx, standard.endpoint) {
			continue
		}
		switch r, err := identify(ctx, standard.endpoint, expected); {
		case err == nil:
			found = append(found, r)
		case standard.endpoint == own.Endpoint || !hasCode(err, CodeCRIDisabled):
			obstacle = err
		}
	}

	switch {
	case ctx.Err() != nil && obstacle == nil:
		return Runtime{}, fmt.Errorf("look for a container runtime: %w", ctx.Err())
	case len(found) > 1:
		return Runtime{}, failure(CodeAmbiguous, "the host runs both containerd and CRI-O", nil,
			"Set runtime.endpoint to "+containerdEndpoint+" or "+crioEndpoint+".")
	case len(found) == 1:
		return found[0], nil
	case obstacle != nil:
		return Runtime{}, obstacle
	case own.Kind == config.CRIO && notInstalled("crio"):
		return Runtime{}, failure(CodeNotInstalled, "runtime.start is cri-o, but crio is not on PATH", nil,
			"Install CRI-O, or remove runtime.start to use containerd.")
	}
	return own, nil
}

func managed(kind config.RuntimeKind) Runtime {
	if kind == config.CRIO {
		// Its data is never kubetend's alone: podman and buildah share the folder.
		return Runtime{Kind: kind, Endpoint: crioEndpoint, Managed: true}
	}
	return Runtime{Kind: config.Containerd, Endpoint: containerdEndpoint, Managed: true, OwnsData: unused(containerdRoot)}
}

// identify asks what listens on endpoint for its name. It waits for a runtime
// that listens but is still loading, and for one that is expected to listen soon.
func identify(ctx context.Context, endpoint string, expected bool) (Runtime, error) {
	c, err := Dial(Runtime{Endpoint: endpoint})
	if err != nil {
		return Runtime{}, err
	}
	defer c.conn.Close()

	var version *runtimeapi.VersionResponse
	var refusal error
	err = await(ctx, startupWait, func(ctx context.Context) error {
		version, refusal = c.runtime.Version(ctx, &runtimeapi.VersionRequest{})
		if status.Code(refusal) == codes.Unimplemented || ctx.Err() == nil && !expected && !listening(ctx, endpoint) {
			return nil
		}
		return refusal
	})

	kind := config.RuntimeKind(version.GetRuntimeName())
	switch {
	case status.Code(refusal) == codes.Unimplemented:
		return Runtime{}, failure(CodeCRIDisabled, "the runtime at "+endpoint+" does not serve CRI", refusal,
			`Docker's containerd comes that way. Remove "cri" from disabled_plugins in /etc/containerd/config.toml and restart containerd. `+
				"If it is not listed there, containerd's log says why the plugin did not load.")
	case expected && refusal != nil:
		return Runtime{}, failure(CodeUnreachable, "a runtime's service is enabled, but nothing answers at "+endpoint, err,
			"Start the service (see `systemctl status containerd crio`), or disable it so that kubetend runs the runtime.")
	case refusal != nil:
		return Runtime{}, failure(CodeUnreachable, "no runtime answers at "+endpoint, refusal,
			"Start or restart the runtime, or correct runtime.endpoint.")
	case kind != config.Containerd && kind != config.CRIO:
		return Runtime{}, failure(CodeUnsupported, fmt.Sprintf("the runtime at %s is %q", endpoint, kind), nil,
			"Set runtime.endpoint to the socket of containerd or CRI-O, or remove it.")
	}
	return Runtime{Kind: kind, Endpoint: endpoint}, nil
}

// enabled reports whether systemd runs and starts unit at boot.
func enabled(unit string) bool {
	links, err := filepath.Glob("/etc/systemd/system/*.wants/" + unit)
	return err == nil && host.Exists("/run/systemd/system") && slices.ContainsFunc(links, func(link string) bool {
		// A unit that was removed may have left its link behind.
		_, err := os.Stat(link)
		return err == nil
	})
}

// listening tells a live socket from a missing one or one that a dead process left.
func listening(ctx context.Context, endpoint string) bool {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", Runtime{Endpoint: endpoint}.socket())
	if err != nil {
		return errors.Is(err, fs.ErrPermission)
	}
	return conn.Close() == nil
}

// unused reports whether dir is missing, empty or a newly made file system.
func unused(dir string) bool {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	return !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() != "lost+found" })
}

func hasCode(err error, code problem.Code) bool {
	p, ok := errors.AsType[*problem.Problem](err)
	return ok && p.Code == code
}

package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubetend/kubetend/internal/artifact/bundle"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/logfile"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/daemon"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/host/service"
	"github.com/kubetend/kubetend/internal/node"
	"github.com/kubetend/kubetend/internal/node/admin"
	"github.com/kubetend/kubetend/internal/node/desired"
)

func (a *app) upCommand() *cobra.Command {
	var file, bundlePath string
	var join joinFlags
	cmd := &cobra.Command{
		Use:     "up",
		Short:   "Make this machine a node; needs no config and is safe to repeat",
		Example: "  kubetend up\n  kubetend up -f node.yaml --bundle /media/usb/edge.tar\n  kubetend up --join-file token",
	}
	fileFlag(cmd, &file)
	cmd.Flags().StringVar(&bundlePath, "bundle", "", "take programs and images from this air-gap bundle")
	join.add(cmd)
	confirm := a.yesFlag(cmd)
	return a.workCommand(cmd, func(ctx context.Context, f *follower) error {
		token, err := join.read(cmd, file)
		if err != nil {
			return err
		}
		return f.up(ctx, file, control.Request{Verb: lifecycle.Reconcile, Bundle: bundlePath, Token: token}, confirm)
	})
}

// usage names a file of its own, so that no other cluster's credentials are overwritten.
const usage = ` To use it:
  (umask 077; sudo kubetend kubeconfig > ~/kubetend.yaml)
  export KUBECONFIG=~/kubetend.yaml
  kubectl get nodes`

func (f *follower) up(ctx context.Context, file string, request control.Request, confirm func(context.Context, string) error) error {
	c, err := f.readCandidate(file, layout.DropInDir)
	if err != nil {
		return err
	}
	if err := requireRoot(); err != nil {
		return err
	}
	if err := f.awaitStorage(ctx, c); err != nil {
		return err
	}
	if request.Bundle != "" {
		if request.Bundle, err = filepath.Abs(request.Bundle); err != nil {
			return err
		}
	}
	if err := f.finishCutReset(ctx); err != nil {
		return err
	}
	// With the same file, a second 'up' must change nothing.
	request.Reapply = c.differs()
	_, err = c.vet(ctx, &request, f.stderr)
	if p, ok := errors.AsType[*problem.Problem](err); ok && p.Code == desired.CodeRoleChange && request.Token != "" {
		if err = confirm(ctx, "This changes the node's role: "+p.Message+"."); err == nil {
			request.ChangeRole = true
			_, err = c.vet(ctx, &request, f.stderr)
		}
	}
	if err != nil {
		return err
	}

	written, err := c.install()
	if err != nil {
		return err
	}
	started, err := f.startDaemon(ctx, request)
	if err != nil {
		return err
	}
	result, err := f.reconcile(ctx, c, request)
	if err != nil {
		return err
	}
	result.Changed = result.Changed || written || started
	if result.State == lifecycle.Stopped {
		return errors.Join(f.finish(result, "The node is stopped until 'kubetend start'."), notReadyError{errShown})
	}
	done := "The node is ready."
	if status, err := f.daemon.Status(ctx, false); err == nil && result.Problems == nil {
		if f.warn(status.Problems); config.Role(status.Role).Votes() {
			done += usage
		}
	}
	return f.finish(result, done)
}

func (f *follower) awaitStorage(ctx context.Context, c candidate) error {
	return poll(ctx, func() (bool, error) {
		err := daemon.ProvideStorage(c.Config)
		if awaited, ok := errors.AsType[*problem.Problem](err); ok {
			f.steps.Waiting(awaited.Message)
			return false, nil
		}
		return true, err
	})
}

// vet refuses what cannot work before anything is written. It leaves Reapply in the
// request only if that makes a difference, as the daemon of an earlier release would refuse it.
func (c candidate) vet(ctx context.Context, request *control.Request, notices io.Writer) (plan admin.Plan, err error) {
	var manifest bundle.Manifest
	if request.Bundle != "" {
		if manifest, err = bundle.Inspect(request.Bundle); err != nil {
			return plan, usageError{err}
		}
	}
	if plan, err = c.plan(*request); err != nil {
		return plan, err
	}
	switch request.Reapply = plan.Reapplies; {
	case request.Bundle != "" && (manifest.Version != plan.Version || manifest.Arch != runtime.GOARCH):
		err = withAdmin(func(n *admin.Admin) error {
			if manifest.Arch == runtime.GOARCH && plan.Token == "" && n.Desired.RenewsRuntime(manifest) {
				fmt.Fprintf(notices, "%s is for Kubernetes %s, so the node takes only its container runtime, and stays on %s.\n", request.Bundle, manifest.Version, plan.Version)
				return nil
			}
			return usageError{fmt.Errorf("%s is for Kubernetes %s on %s, and this node needs %s on %s",
				request.Bundle, manifest.Version, manifest.Arch, plan.Version, runtime.GOARCH)}
		})
	case plan.Token != "":
		err = admin.TryToken(ctx, string(plan.Token))
	}
	return plan, err
}

// startDaemon installs the service and returns once a daemon takes requests. It
// reports whether it had to do anything.
func (f *follower) startDaemon(ctx context.Context, request control.Request) (changed bool, err error) {
	executable, err := service.Executable()
	if err != nil {
		return false, err
	}
	if service.OtherProgram() != "" {
		fmt.Fprintf(f.stderr, "The installed service runs %s, not this program.\n", executable)
	}
	if _, err := f.daemon.Status(ctx, false); errors.Is(err, control.ErrNoDaemon) {
		if changed, err = handOver(ctx, request); err != nil {
			return false, err
		}
	}
	// The service comes after the request is recorded: a boot may start it at any time.
	installed, err := service.Install(ctx, executable)
	if err == nil && changed {
		err = service.Start(ctx, executable)
	}
	if err != nil {
		return false, err
	}
	if changed && !service.Managed() {
		fmt.Fprintf(f.stderr, "This host runs neither systemd nor OpenRC. Have its init run '%s run' at boot and restart it if it fails.\n", executable)
	}
	return changed || installed, f.awaitDaemon(ctx)
}

// handOver records the request for a daemon that has yet to start, and reports
// false if one has started meanwhile.
func handOver(ctx context.Context, request control.Request) (bool, error) {
	err := withNode(ctx, daemon.Observer{}, func(n *node.Node) error {
		if err := daemon.Consult(ctx, n, request); err != nil {
			return err
		}
		return daemon.Record(n, request, daemon.ReadInput())
	})
	if errors.Is(err, daemon.ErrRunning) {
		return false, nil
	}
	return true, err
}

// withNode works on the node in the daemon's place.
func withNode(ctx context.Context, observer daemon.Observer, work func(*node.Node) error) error {
	release, err := daemon.Lock(ctx)
	if err != nil {
		return err
	}
	defer release()
	deps, err := daemon.Open(observer)
	if err != nil {
		return err
	}
	n := node.New(deps)
	defer n.Close()
	return work(n)
}

func (f *follower) awaitDaemon(ctx context.Context) error {
	const patience = 30 * time.Second
	deadline := time.Now().Add(patience)
	return poll(ctx, func() (bool, error) {
		status, err := f.daemon.Status(ctx, false)
		switch {
		case err == nil && status.State != lifecycle.Starting:
			return true, nil
		case time.Now().Before(deadline):
			return false, nil
		case len(status.Problems) > 0:
			return false, status.Problems
		}
		// The log only adds evidence; the failure stands without it.
		console, _ := logfile.Tail(service.ConsoleLog, 20)
		return false, &problem.Problem{
			Code: service.CodeServiceFailed, Severity: problem.Error,
			Message:  fmt.Sprintf("the daemon has not opened %s within %s", layout.Socket, patience),
			Evidence: logfile.Excerpt(console),
			Remedy:   "run 'kubetend run' to see why",
		}
	})
}

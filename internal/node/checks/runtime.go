package checks

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/node/repair"
	"github.com/kubetend/kubetend/internal/state"
)

// CodeRuntimeStore is the problem of a runtime whose own records are damaged.
const CodeRuntimeStore problem.Code = "runtime-store-damaged"

func (c *checker) runtimeChecks() []upkeep.Check {
	store := &storeWatch{checker: c, read: time.Now().Add(time.Minute - time.Hour)}
	return []upkeep.Check{{Name: repair.RuntimeStore, Grace: 2 * time.Second, Detect: store.find, Repair: store.repair}}
}

// storeWatch is the check of containerd's databases, and of the folders that they list.
type storeWatch struct {
	*checker
	read   time.Time
	damage cri.StoreDamage
	// failing is since when the runtime has been unable to start a pod.
	failing time.Time
}

func (s *storeWatch) find(ctx context.Context) error {
	runtime := cri.Runtime(s.Store.Get().Node.Runtime)
	verdict, _ := s.Status.Workload()
	every := time.Hour
	if s.damage.File != "" || s.damage.Folders != nil || verdict.Cause != nil || s.Status.UnwellFor() > 15*time.Second {
		every = 15 * time.Second
	}
	if time.Since(s.read) >= every {
		// A check that cannot tell proves nothing.
		s.damage, _ = s.Runtimes.CheckStore(ctx, runtime)
		s.read = time.Now()
	}
	p := &problem.Problem{Code: CodeRuntimeStore, Severity: problem.Error, Remedy: "kubetend repairs it by itself, and loads its images again"}
	switch {
	case s.damage.File != "":
		p.Message, p.Evidence = "containerd's database "+s.damage.File+" is damaged", s.damage.Why
	case s.damage.Folders != nil:
		p.Message = "folders of containerd's unpacked images are gone, such as " + slices.Min(slices.Collect(maps.Values(s.damage.Folders)))
	default:
		s.failing = time.Time{}
		return nil
	}
	if !ownsStore(runtime) {
		p.Remedy = "stop containerd and its containers, move " + runtime.Folder() + " away, and start containerd again"
	}
	return p
}

// ownsStore reports whether only the node's pods depend on what the runtime keeps.
func ownsStore(r cri.Runtime) bool {
	return r.Embedded() || r.Managed && (r.OwnsData || r.OwnPrograms) && r.At == state.Folders{}
}

func (s *storeWatch) repair(ctx context.Context) (string, error) {
	runtime := s.Store.Get().Node.Runtime
	var failure error
	if s.damage.File == "" {
		client, err := s.Dial(runtime)
		if err == nil {
			err = client.Healthy(ctx)
		}
		if err != nil {
			return "", upkeep.HeldError("the runtime does not answer")
		}
		if failure = client.RestoreSnapshots(ctx, s.damage.Folders); failure == nil {
			s.read, s.damage = time.Time{}, cri.StoreDamage{}
			return "unpacked them again", nil
		}
	}
	switch {
	case !ownsStore(cri.Runtime(runtime)):
		return "", cmp.Or[error](failure, upkeep.HeldError("other programs may use this runtime"))
	case !s.cannotStartPods(ctx):
		return "", cmp.Or[error](failure, upkeep.HeldError("that would restart every pod, and the runtime may still work"))
	}
	s.read, s.failing = time.Time{}, time.Time{}
	return "set the runtime's store aside in " + layout.AsideDir, s.Repairs.Ask(ctx, repair.RuntimeStore)
}

// cannotStartPods reports whether the runtime has been unable to for longer than it takes to restart.
func (s *storeWatch) cannotStartPods(ctx context.Context) bool {
	const restart = 15 * time.Second
	st := s.Store.Get()
	client, err := s.Dial(st.Node.Runtime)
	if err != nil || !s.Status.Troubled() || client.TrySandbox(ctx, st.HostSettings.CgroupDriver, true) == nil {
		s.failing = time.Time{}
		return false
	}
	if s.failing.IsZero() {
		s.failing = time.Now()
	}
	return time.Since(s.failing) > restart
}

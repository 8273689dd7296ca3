package duty

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/eve/overlay"
	"github.com/kubetend/kubetend/internal/host"
)

// CodeVolume is the problem of a state volume that cannot be mounted, or not yet.
const CodeVolume problem.Code = "eve-volume"

const (
	persistTypeFile = "/run/eve.persist_type"
	vaultFolder     = "/persist/vault/kube"
	zfsVolume       = "/dev/zvol/persist/etcd-storage"
)

// MountVolume mounts the state volume, unless it is mounted. It does not wait.
func MountVolume() error {
	if missing, err := host.Missing(config.WaitFor{Mounts: []string{overlay.StateMount}}); err != nil || missing == nil {
		return err
	}
	// A folder that is made in a sealed vault would be empty, and not encrypted.
	if err := need(overlay.VolumeDir, persistTypeFile); err != nil {
		return err
	}
	data, err := os.ReadFile(persistTypeFile)
	if err != nil {
		return err
	}
	switch kind := strings.TrimSpace(string(data)); kind {
	case "ext4":
		if err := durable.MkdirAll(vaultFolder, 0o755); err != nil {
			return err
		}
		return mount(vaultFolder, "", unix.MS_BIND)
	case "zfs":
		if err := need(zfsVolume); err != nil {
			return err
		}
		return mount(zfsVolume, "ext4", 0)
	default:
		return volumeProblem(fmt.Sprintf("%s says %.20q, and not ext4 or zfs", persistTypeFile, kind))
	}
}

func need(paths ...string) error {
	missing, err := host.Missing(config.WaitFor{Paths: paths})
	if err != nil || missing == nil {
		return err
	}
	return volumeProblem("the state volume waits for " + strings.Join(missing, ", "))
}

func mount(source, kind string, flags uintptr) error {
	if err := unix.Mount(source, overlay.StateMount, kind, flags, ""); err != nil {
		return volumeProblem(fmt.Sprintf("mount %s at %s: %v", source, overlay.StateMount, err))
	}
	return nil
}

func volumeProblem(message string) error {
	return &problem.Problem{Code: CodeVolume, Severity: problem.Error, Message: message, Remedy: "check that EVE has unsealed its vault and set up its storage"}
}

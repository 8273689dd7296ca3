package duty

import (
	"bytes"
	"context"
	"fmt"
	"os"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/eve/overlay"
	"github.com/kubetend/kubetend/internal/host/cri"
)

// Longhorn's nsmounter mounts in the namespace of process 1, which on EVE is not kubelet's. Longhorn
// creates its CSI plugin's DaemonSet itself, so it cannot be patched. EVE's script is therefore
// copied into the running container.
const (
	mounterSource = "/usr/bin/nsmounter"
	mounterTarget = "usr/local/sbin/nsmounter"
)

func (d *Duties) mounterCheck() upkeep.Check {
	return upkeep.Check{
		Name: "eve-nsmounter",
		Detect: func(ctx context.Context) error {
			return d.forStockMounter(ctx, func(*os.Root, []byte) error { return due("Longhorn's CSI plugin lacks EVE's nsmounter") })
		},
		Repair: func(ctx context.Context) (string, error) {
			return "copied it in", d.forStockMounter(ctx, func(root *os.Root, script []byte) error {
				// Replace the script by a rename, as the old one may be running.
				if err := root.WriteFile(mounterTarget+".new", script, 0o755); err != nil {
					return err
				}
				return root.Rename(mounterTarget+".new", mounterTarget)
			})
		},
	}
}

// forStockMounter calls do with the files of this node's plugin, unless it has EVE's script.
func (d *Duties) forStockMounter(ctx context.Context, do func(root *os.Root, script []byte) error) error {
	if !durable.Host().Exists(mounterSource) {
		return nil
	}
	return d.forAddon(overlay.Longhorn, func(client *cri.Client) error {
		containers, err := running(ctx, client, "longhorn-system", "longhorn-csi-plugin")
		if len(containers) == 0 {
			return err
		}
		pid, err := client.PID(ctx, containers[0].ID)
		if err != nil {
			return err
		}
		script, err := os.ReadFile(mounterSource)
		if err != nil {
			return err
		}
		// os.Root keeps symlinks in the container from escaping to the host.
		root, err := os.OpenRoot(fmt.Sprintf("/proc/%d/root", pid))
		if err != nil {
			return err
		}
		defer root.Close()
		if info, err := root.Stat(mounterTarget); err == nil && info.Size() == int64(len(script)) {
			if have, err := root.ReadFile(mounterTarget); err != nil || bytes.Equal(have, script) {
				return err
			}
		}
		return do(root, script)
	})
}

package podnet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"strings"

	"github.com/containernetworking/cni/libcni"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/host"
)

// This file keeps the probe: a network namespace that the pod network's own plugins have connected
// as they would a pod's. It has no process, and kubelet does not know of it.

const (
	probeName = "kubetend-probe"
	probePath = "/run/netns/" + probeName
	// cniArgsIgnoreUnknown lets each plugin skip the arguments that are meant for another.
	cniArgsIgnoreUnknown = "IgnoreUnknown"
)

// Probeable reports whether the pod network serves a pod that the API does not know. The plugins of
// other networks, such as Calico and Multus, look each pod up.
func (d Dirs) Probeable() bool { return d.probeable() != nil }

func (d Dirs) probeable() *libcni.NetworkConfigList {
	files, _ := libcni.ConfFiles(d.ConfDir, []string{".conf", ".conflist", ".json"}) // A folder that cannot be read has none.
	if len(files) == 0 {
		return nil
	}
	config, err := libcni.ConfListFromFile(slices.Min(files))
	if err != nil || len(config.Plugins) == 0 || config.Plugins[0].Network.Type != "flannel" && !bytes.Contains(config.Plugins[0].Bytes, []byte(`"`+Bridge+`"`)) {
		return nil
	}
	return config
}

// AttachProbe connects the probe unless it is connected, and returns its address. With afresh, it
// does so in any case. The address is invalid on a network that is not [Dirs.Probeable].
func (d Dirs) AttachProbe(ctx context.Context, afresh bool) (netip.Addr, error) {
	config := d.probeable()
	if config == nil {
		return netip.Addr{}, d.DetachProbe(ctx)
	}
	pod := &libcni.RuntimeConf{ContainerID: probeName, NetNS: probePath, IfName: "eth0", Args: [][2]string{{cniArgsIgnoreUnknown, "1"}}}
	if result, _ := d.plugins().GetNetworkListCachedResult(config, pod); result != nil && host.Exists(probePath) {
		// Peers know the address, so it is kept if the network still has it.
		if a, ok := newAttachment(config, pod, result); ok && (!afresh || a.renew(ctx, d) == nil) {
			return a.addresses[0], nil
		}
	}
	if err := d.DetachProbe(ctx); err != nil {
		return netip.Addr{}, err
	}
	if err := inNamespace(func() (netns.NsHandle, error) { return netns.NewNamed(probeName) }, func() error { return nil }); err != nil {
		return netip.Addr{}, fmt.Errorf("make a network namespace: %w", err)
	}
	pod.NetNS = probePath
	result, err := d.plugins().AddNetworkList(ctx, config, pod)
	if err != nil {
		// A plugin may have got as far as taking an address.
		return netip.Addr{}, errors.Join(err, d.plugins().DelNetworkList(ctx, config, pod), removeProbeNamespace())
	}
	a, ok := newAttachment(config, pod, result)
	if !ok {
		return netip.Addr{}, d.DetachProbe(ctx)
	}
	return a.addresses[0], nil
}

// DetachProbe removes the probe, also one that an earlier boot or another network has left.
func (d Dirs) DetachProbe(ctx context.Context) error {
	cached, err := d.plugins().GetCachedAttachments(probeName)
	for _, c := range cached {
		if config, err := libcni.ConfListFromBytes(c.Config); err == nil {
			// The plugins may be gone. The link then goes with its namespace, and the lease is found to be stale.
			_ = d.plugins().DelNetworkList(ctx, config, &libcni.RuntimeConf{ContainerID: probeName, IfName: c.IfName})
		}
	}
	return errors.Join(err, removeProbeNamespace(), removeFiles(resultsDir, func(name string, _ []byte) bool { return strings.Contains(name, probeName) }))
}

func removeProbeNamespace() error {
	// EINVAL means not mounted.
	if err := unix.Unmount(probePath, unix.MNT_DETACH); err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("unmount %s: %w", probePath, err)
	}
	return durable.Remove(probePath)
}

// DialFromProbe connects as a pod would. The address must be a literal one.
func DialFromProbe(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = inNamespace(enter(probePath), func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

func enter(path string) func() (netns.NsHandle, error) {
	return func() (netns.NsHandle, error) {
		ns, err := netns.GetFromPath(path)
		if err != nil {
			return ns, &fs.PathError{Op: "open", Path: path, Err: err}
		}
		return ns, netns.Set(ns)
	}
}

// inNamespace calls do on a thread that enter has moved to another network namespace.
func inNamespace(enter func() (netns.NsHandle, error), do func() error) error {
	runtime.LockOSThread()
	home, err := netns.Get()
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer home.Close()
	ns, err := enter()
	if ns.IsOpen() {
		defer ns.Close()
	}
	if err == nil {
		err = do()
	}
	// A thread that cannot return stays locked, so that nothing else runs on it.
	if errHome := netns.Set(home); errHome != nil {
		return errors.Join(err, errHome)
	}
	runtime.UnlockOSThread()
	return err
}

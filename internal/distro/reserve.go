package distro

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host"
)

// Reservation is what kubelet keeps from pods, so that none can starve the node's own processes.
// The zero value leaves kubelet's defaults.
type Reservation struct {
	// Memory is in bytes. It includes what the machine has beyond the host's limit, and so does PIDs.
	Memory, MilliCPUs, PIDs uint64
	// PodPIDs is how many processes one pod may have.
	PodPIDs uint64
	// Disk and ImageDisk are the free bytes below which kubelet evicts pods.
	Disk, ImageDisk uint64
}

const mebibyte = 1 << 20

// MemoryThreshold is the free memory below which kubelet evicts pods.
const MemoryThreshold = 100 * mebibyte

// DiskThreshold returns the free space below which kubelet evicts pods. kubelet's own threshold is a
// share of the disk, which on a large one evicts pods while there is room for all of them.
func DiskThreshold(size uint64) uint64 {
	const most = 1024 * mebibyte
	return min(max(cmp.Or(size/20, most), 4*mebibyte), most)
}

// Reserve fits a reservation to a host. disk and imageDisk are the sizes of kubelet's and the runtime's
// disks. withControlPlane means that the control plane does not run in pods, whose requests would count it.
func Reserve(f host.Facts, disk, imageDisk uint64, withControlPlane bool) Reservation {
	memory, cpu, most := min(256*mebibyte+f.MemoryLimit/32, 1024*mebibyte), uint64(100), f.MemoryLimit/4
	if withControlPlane {
		memory, cpu, most = memory+768*mebibyte, 350, f.MemoryLimit/2
	}
	pids := min(1000, f.PIDs.Host/4)
	return Reservation{
		Memory: min(memory, most) + f.Memory - f.MemoryLimit, MilliCPUs: cpu,
		PIDs: pids + f.PIDs.Machine - f.PIDs.Host, PodPIDs: (f.PIDs.Host - pids) / 2,
		Disk: DiskThreshold(disk), ImageDisk: DiskThreshold(imageDisk),
	}
}

// Flags returns kubelet's flags for the reservation. own is the text of the operator's settings for
// kubelet, as flags or as a config. It leaves out each flag on whose subject those say anything.
func (r Reservation) Flags(own string) map[string]string {
	if r == (Reservation{}) {
		return nil
	}
	own = strings.ToLower(strings.ReplaceAll(own, "-", ""))
	flags := map[string]string{}
	set := func(flag, value string, rivals ...string) {
		if !slices.ContainsFunc(append(rivals, strings.ReplaceAll(flag, "-", "")), func(name string) bool { return strings.Contains(own, name) }) {
			flags[flag] = value
		}
	}
	// kubelet refuses to start unless reservedMemory is the sum of the reservations and the threshold.
	set("kube-reserved", fmt.Sprintf("cpu=%dm,memory=%dMi,pid=%d", r.MilliCPUs, r.Memory/mebibyte, r.PIDs),
		"systemreserved", "reservedcpus", "reservedsystemcpus", "reservedmemory", "cpumanagerpolicy")
	set("pod-max-pids", fmt.Sprint(r.PodPIDs), "podpidslimit")
	set("eviction-hard", fmt.Sprintf("memory.available<%dMi,nodefs.available<%dMi,imagefs.available<%dMi,nodefs.inodesFree<2%%,imagefs.inodesFree<2%%",
		MemoryThreshold/mebibyte, r.Disk/mebibyte, r.ImageDisk/mebibyte), "evictionsoft", "reservedmemory")
	// k3s would go on evicting until a tenth of the disk is free.
	set("eviction-minimum-reclaim", fmt.Sprintf("nodefs.available=%dMi,imagefs.available=%dMi", r.Disk/mebibyte/4, r.ImageDisk/mebibyte/4), "evictionhard", "evictionsoft")
	// By default, the node turns pods away for five more minutes once there is room again.
	set("eviction-pressure-transition-period", "30s")
	return flags
}

// SetsThresholds reports whether the config has eviction thresholds of its own.
func SetsThresholds(cfg config.Config) bool {
	own := fmt.Sprint(string(cfg.Documents.Kubelet), cfg.Components.Kubelet.Args, string(cfg.K3s.Override))
	return Reservation{PIDs: 1}.Flags(own)["eviction-hard"] == ""
}

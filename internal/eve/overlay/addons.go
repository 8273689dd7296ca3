package overlay

import (
	"embed"
	"io/fs"
	"slices"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/config"
)

// The add-ons that other code acts on.
const (
	NamespaceAddon  = "eve-namespace"
	AttachmentAddon = "eve-attachment"
	Multus          = "multus"
	KubeVirt        = "kubevirt"
	CDI             = "cdi"
	Longhorn        = "longhorn"
	Descheduler     = "descheduler"
	DebugUser       = "debug-user"
)

const (
	// AppNamespace is where EVE runs its applications.
	AppNamespace = "eve-kube-app"
	// ManifestDir is where the add-ons look for [Manifests].
	ManifestDir = layout.RunDir + "/eve/manifests"
	// RegistrationFile is where EVE puts the manifest that registers a cluster.
	RegistrationFile = "/persist/vault/manifests/registration.yaml"
	// VolumeDir is Longhorn's disk. EVE makes it once the vault is unsealed.
	VolumeDir = "/persist/vault/volumes"
)

var (
	//go:embed manifests/*.yaml
	manifests embed.FS
	//go:embed patches/multus.yaml
	multusPatch string
	//go:embed patches/virt-operator.yaml
	operatorPatch string
)

// Manifests returns the files of EVE's own add-ons.
func Manifests() (fs.FS, error) { return fs.Sub(manifests, "manifests") }

// Stack names the add-ons that base mode does without.
func Stack() []string {
	return []string{Multus, AttachmentAddon, KubeVirt, CDI, Longhorn, Descheduler}
}

// Converts reports whether the controller asks for base mode.
func (r Record) Converts() bool { return r.Cluster.Base && r.Cluster.Entering() }

func (r Record) balances() bool { return r.Cluster.Joined && r.Cluster.Balancer.IPPrefix != "" }

// In base mode, registration waits until the stack is gone, which could conflict with what the
// manager installs.
func (r Record) registers() bool {
	return r.Cluster.Joined && r.Registration && (!r.Cluster.Base || r.Converted)
}

func (r Record) addons(files config.Node, arch string) []config.Addon {
	list := append(r.stack(arch),
		config.Addon{Name: NamespaceAddon, Manifests: []string{ManifestDir + "/namespace.yaml"}},
		config.Addon{Name: DebugUser, Options: config.AddonOptions{Console: true}},
	)
	// Only the bootstrap node is told of these add-ons, so the other nodes must not remove them.
	alone := r.Cluster.ID == ""
	if lb := r.Cluster.Balancer; r.balances() {
		list = append(list, config.Addon{Name: "kube-vip", Options: config.AddonOptions{Interface: lb.Interface, Range: lb.IPPrefix}})
	} else if r.Balanced && (alone || r.Cluster.Bootstrap) {
		list = append(list, config.Addon{Name: "kube-vip", State: config.Absent})
	}
	if r.registers() {
		list = append(list, config.Addon{Name: "registration", BestEffort: true, Options: config.AddonOptions{Manifest: RegistrationFile}})
	} else if r.Registered && alone {
		list = append(list, config.Addon{Name: "registration", State: config.Absent})
	}

	without := files.EVE.Without
	list = slices.DeleteFunc(list, func(a config.Addon) bool {
		return slices.Contains(without, a.Name) || a.Name == AttachmentAddon && slices.Contains(without, Multus)
	})
	for i, a := range list {
		// This list replaces the list from the operator's files, so append their patches to let them win.
		if j := slices.IndexFunc(files.Addons, func(own config.Addon) bool { return own.Name == a.Name }); j >= 0 && a.Patches != nil {
			list[i].Patches = slices.Concat(a.Patches, files.Addons[j].Patches)
		}
	}
	return list
}

func (r Record) stack(arch string) []config.Addon {
	list := []config.Addon{
		{Name: Multus, Patches: []config.Patch{{Target: config.Target{Kind: "DaemonSet", Name: "kube-multus-ds"}, Patch: multusPatch}}},
		{Name: AttachmentAddon, Manifests: []string{ManifestDir + "/attachment.yaml"}, DependsOn: []string{NamespaceAddon, Multus}},
		// Another of EVE's agents starts its Jobs.
		{Name: Descheduler, Options: config.AddonOptions{Namespaces: []string{AppNamespace}, Schedule: config.ScheduleOff}},
		{Name: Longhorn, BestEffort: true, Options: config.AddonOptions{
			Disk:           VolumeDir,
			StorageClasses: map[string]int{"lh-sc-rep1": 1, "lh-sc-rep2": 2, "lh-sc-rep3": 3},
			Settings: map[string]string{
				"auto-salvage": "true", "upgrade-checker": "false",
				"concurrent-replica-rebuild-per-node-limit": "2",
				"node-down-pod-deletion-policy":             "delete-both-statefulset-and-deployment-pod",
				"replica-replenishment-wait-interval":       "600",
			},
		}},
	}
	if arch == "amd64" {
		list = append(list, config.Addon{Name: CDI, BestEffort: true}, config.Addon{
			Name: KubeVirt, BestEffort: true,
			Options: config.AddonOptions{FeatureGates: []string{"HostDisk", "Snapshot", "HostDevices", "GPU", "VideoConfig", "CPUManager"}},
			Patches: []config.Patch{{Target: config.Target{Kind: "Deployment", Name: "virt-operator"}, Patch: operatorPatch}},
		})
	}
	for i := range list {
		// Only the controller can allow deleting volumes; a marker file cannot.
		if r.Converts() {
			list[i].Remove = []config.Removal{config.RemoveCRDs, config.RemoveNamespaces, config.RemoveVolumes, config.RemoveAdopted}
		}
		if r.Converts() || r.Converted {
			list[i].State = config.Absent
		}
	}
	return list
}

package config

import "net/netip"

// Addon is something that runs on the cluster: the operator's own if it has a
// source, and else the catalogue's entry of that name.
type Addon struct {
	// The name of an entry of the catalogue, or one of your own.
	Name string `json:"name"`
	// With absent, it is uninstalled. Leaving it out of the list does not do that.
	State AddonState `json:"state,omitempty" enum:"present,absent"`
	// What else may be deleted when it is pruned or uninstalled: crds, namespaces, volumes, adopted, sources.
	Remove []Removal `json:"remove,omitempty"`
	// Its version. Raising it is an upgrade. Default: the one installed, else the catalogue's.
	Version string `json:"version,omitempty"`
	// The add-ons that must be ready before it is installed or changed.
	DependsOn []string `json:"dependsOn,omitempty"`
	// Commands do not wait for it.
	BestEffort bool `json:"bestEffort,omitempty"`
	// How long it may go without progress before it has failed. Default: 10m; for longhorn, kubevirt and cdi 30m.
	Stall Duration `json:"stall,omitempty"`
	// Files, folders, and URLs that end in #sha256=DIGEST.
	Manifests []string `json:"manifests,omitempty"`
	// A Kustomize folder.
	Kustomize string `json:"kustomize,omitempty"`
	// A chart, which the host's helm renders.
	Helm Helm `json:"helm,omitzero"`
	// The namespace of objects that name none. Default: default.
	Namespace string `json:"namespace,omitempty"`
	// Files or URLs to take the place of a catalogue entry's downloads, by their file names.
	Upstream map[string]string `json:"upstream,omitempty"`
	// Changes to its objects.
	Patches []Patch `json:"patches,omitempty"`
	// Images to use in place of others, by repository. Without a tag, the old tag stays.
	Images map[string]string `json:"images,omitempty"`
	// When objects count as ready. Custom resources without a Ready or Available condition need a rule.
	Ready []ReadyRule `json:"ready,omitempty"`
	// The options of a catalogue entry.
	Options AddonOptions `json:"options,omitzero"`
}

// Own reports whether the add-on is the operator's, and not the catalogue's. So
// a new entry in the catalogue changes no config's meaning.
func (a Addon) Own() bool { return len(a.Manifests) > 0 || a.Kustomize != "" || a.Helm.Chart != "" }

// AddonState says whether an add-on is wanted.
type AddonState string

// Absent asks for an add-on to be uninstalled.
const Absent AddonState = "absent"

// Removal names objects that are deleted only with consent.
type Removal string

// The removals.
const (
	RemoveCRDs       Removal = "crds"
	RemoveNamespaces Removal = "namespaces"
	RemoveVolumes    Removal = "volumes"
	// RemoveAdopted is for objects that were there before the add-on.
	RemoveAdopted Removal = "adopted"
	// RemoveSources is for the objects of a source that has been emptied or dropped.
	RemoveSources Removal = "sources"
)

// Helm is a chart with its values.
type Helm struct {
	// A folder, an archive, or an archive's URL that ends in #sha256=DIGEST.
	Chart string `json:"chart,omitempty"`
	// Files of values. Later ones win.
	Values []string `json:"values,omitempty"`
}

// Target picks objects of an add-on.
type Target struct {
	// The objects' kind, or * for any.
	Kind string `json:"kind"`
	// The object's name. Default: any.
	Name string `json:"name,omitempty"`
}

// Patch changes objects before they are applied.
type Patch struct {
	Target
	// A strategic merge patch, or a list of JSON Patch operations, as YAML text.
	Patch string `json:"patch" hide:"always"`
}

// ReadyRule says when objects are ready. One that asks for nothing is met once they exist.
type ReadyRule struct {
	Target
	// The type of a condition that must be True.
	Condition string `json:"condition,omitempty"`
	// A dotted field, such as status.phase.
	Field string `json:"field,omitempty"`
	// The value that the field must have.
	Equals string `json:"equals,omitempty"`
	// The rule is also met while the field is not set.
	IfSet bool `json:"ifSet,omitempty"`
}

// AddonOptions are the options of all catalogue entries. Each takes only its own.
type AddonOptions struct {
	// For kubevirt: the feature gates to turn on.
	FeatureGates []string `json:"featureGates,omitempty"`
	// For kubevirt: the host devices that virtual machines may have.
	HostDevices []HostDevice `json:"hostDevices,omitempty"`
	// For kubevirt: how many of each controller run. Default: one for each node that takes workloads, up to 3.
	Replicas int `json:"replicas,omitempty"`
	// For cdi: the URL of the proxy for imports. Default: proxy.https at proxy.anchor, if that is set.
	ImportProxy string `json:"importProxy,omitempty"`
	// For longhorn: the folder of each node's first disk. Default: /var/lib/longhorn.
	Disk string `json:"disk,omitempty"`
	// For longhorn: its settings, by name.
	Settings map[string]string `json:"settings,omitempty"`
	// For longhorn: more storage classes, with the number of replicas of each.
	StorageClasses map[string]int `json:"storageClasses,omitempty"`
	// For descheduler: a DeschedulerPolicy, as YAML text. Default: move pods to the nodes that they prefer.
	Policy string `json:"policy,omitempty"`
	// For descheduler: the namespaces to which the default policy keeps.
	Namespaces []string `json:"namespaces,omitempty"`
	// For descheduler: when it runs, in cron's form, or "off" if you start its Jobs.
	Schedule string `json:"schedule,omitempty"`
	// For kube-vip and flannel: the interface to use. Default: that of the default route.
	Interface string `json:"interface,omitempty"`
	// For kube-vip: the addresses for Services, as a CIDR or as FIRST-LAST.
	Range string `json:"range,omitempty"`
	// For kube-vip: an address for the API that moves between the control planes. It is added to api.extraSANs.
	APIAddress netip.Addr `json:"apiAddress,omitzero"`
	// For flannel: how packets travel between nodes. Default: vxlan.
	Backend string `json:"backend,omitempty" enum:"vxlan,host-gw,wireguard"`
	// For sriov: the device plugin's config, as JSON text. Default: you make the ConfigMap sriovdp-config.
	Resources string `json:"resources,omitempty"`
	// For registration: the manifest's file or URL.
	Manifest string `json:"manifest,omitempty"`
	// For debug-user: also allow the consoles of virtual machines.
	Console bool `json:"console,omitempty"`
}

// HostDevice is a kind of device that KubeVirt may pass through.
type HostDevice struct {
	// How it is attached.
	Type string `json:"type" enum:"pci,mediated,usb"`
	// VENDOR:PRODUCT in hexadecimal, or a mediated device's type name.
	Selector string `json:"selector"`
	// The name under which virtual machines ask for it, such as example.com/gpu.
	Resource string `json:"resource"`
}

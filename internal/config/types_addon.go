package config

import "net/netip"

// Addon is something that runs on the cluster: the operator's own if it has a
// source, and otherwise the catalogue entry with that name.
type Addon struct {
	// The name of an add-on from the catalogue, or a name that you choose for your own add-on.
	Name string `json:"name"`
	// Set absent to uninstall the add-on. Removing it from the list does not uninstall it.
	State AddonState `json:"state,omitempty" enum:"present,absent"`
	// Protected objects that kubetend may also delete when it prunes or uninstalls the add-on: crds, namespaces, volumes, adopted, sources.
	Remove []Removal `json:"remove,omitempty"`
	// The add-on's version. Raising it upgrades the add-on. Default: the installed version, or else the catalogue's version.
	Version string `json:"version,omitempty"`
	// The add-ons that must be ready before this add-on is installed or changed.
	DependsOn []string `json:"dependsOn,omitempty"`
	// The commands up, apply and wait do not wait for this add-on to become ready.
	BestEffort bool `json:"bestEffort,omitempty"`
	// How long the add-on may make no progress before it counts as failed. Default: 10m, or 30m for longhorn, kubevirt and cdi.
	Stall Duration `json:"stall,omitempty"`
	// The add-on's manifests, as files, folders or URLs. A URL must end in #sha256=DIGEST.
	Manifests []string `json:"manifests,omitempty"`
	// A Kustomize folder.
	Kustomize string `json:"kustomize,omitempty"`
	// A chart, which the host's helm renders.
	Helm Helm `json:"helm,omitzero"`
	// The namespace for objects whose manifests do not set one. Default: default.
	Namespace string `json:"namespace,omitempty"`
	// Files or URLs to use instead of a catalogue add-on's downloads. Each key is the file name of a download.
	Upstream map[string]string `json:"upstream,omitempty"`
	// Patches to apply to the add-on's objects.
	Patches []Patch `json:"patches,omitempty"`
	// Replacement images. Each key is the repository to replace. If the replacement has no tag, the original tag is kept.
	Images map[string]string `json:"images,omitempty"`
	// Rules that say when objects count as ready. Custom resources without a Ready or Available condition need a rule.
	Ready []ReadyRule `json:"ready,omitempty"`
	// The options of a catalogue entry.
	Options AddonOptions `json:"options,omitzero"`
}

// Own reports whether the add-on is the operator's, and not the catalogue's. It
// looks at the sources and not the name, so a new catalogue entry cannot change a config's meaning.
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
	// The Helm chart: a folder, an archive, or an archive's URL that ends in #sha256=DIGEST.
	Chart string `json:"chart,omitempty"`
	// Helm values files. Later files override earlier ones.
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

// ReadyRule says when objects are ready. A rule with no condition or field is met once they exist.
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

// AddonOptions are the options of all catalogue entries. Each entry accepts only its own options.
type AddonOptions struct {
	// For kubevirt: the feature gates to turn on.
	FeatureGates []string `json:"featureGates,omitempty"`
	// For kubevirt: the host devices that virtual machines may have.
	HostDevices []HostDevice `json:"hostDevices,omitempty"`
	// For kubevirt: the number of replicas of each controller. Default: one for each node that takes workloads, up to 3.
	Replicas int `json:"replicas,omitempty"`
	// For cdi: the URL of the proxy for imports. Default: if proxy.anchor is set, the URL in proxy.https, with a loopback host replaced by that address.
	ImportProxy string `json:"importProxy,omitempty"`
	// For longhorn: the folder of each node's first disk. Default: /var/lib/longhorn.
	Disk string `json:"disk,omitempty"`
	// For longhorn: Longhorn's settings, by name.
	Settings map[string]string `json:"settings,omitempty"`
	// For longhorn: additional storage classes. Each key is a class's name, and its value is the number of replicas.
	StorageClasses map[string]int `json:"storageClasses,omitempty"`
	// For descheduler: a DeschedulerPolicy, as YAML text. Default: move pods to the nodes that they prefer.
	Policy string `json:"policy,omitempty"`
	// For descheduler: limit the default policy to these namespaces.
	Namespaces []string `json:"namespaces,omitempty"`
	// For descheduler: when it runs, as a cron expression, or "off" if you start its Jobs yourself.
	Schedule string `json:"schedule,omitempty"`
	// For kube-vip and flannel: the interface to use. Default: the interface of the default route.
	Interface string `json:"interface,omitempty"`
	// For kube-vip: the addresses for Services, as a CIDR or as FIRST-LAST.
	Range string `json:"range,omitempty"`
	// For kube-vip: an address for the API that moves between the control planes. It is added to api.extraSANs.
	APIAddress netip.Addr `json:"apiAddress,omitzero"`
	// For flannel: how packets travel between nodes. Default: vxlan.
	Backend string `json:"backend,omitempty" enum:"vxlan,host-gw,wireguard"`
	// For sriov: the device plugin's config, as JSON text. Without this key, you must create the ConfigMap sriovdp-config yourself.
	Resources string `json:"resources,omitempty"`
	// For registration: the manifest's file or URL.
	Manifest string `json:"manifest,omitempty"`
	// For debug-user: also allow the consoles of virtual machines.
	Console bool `json:"console,omitempty"`
}

// HostDevice is a kind of device that KubeVirt may pass through.
type HostDevice struct {
	// How the device is attached.
	Type string `json:"type" enum:"pci,mediated,usb"`
	// VENDOR:PRODUCT in hexadecimal, or a mediated device's type name.
	Selector string `json:"selector"`
	// The name under which virtual machines request the device, such as example.com/gpu.
	Resource string `json:"resource"`
}

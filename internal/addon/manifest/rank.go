package manifest

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kubetend/kubetend/internal/config"
)

// Rank orders objects: lower ones are applied first and removed last.
type Rank int

// The ranks.
const (
	// Ground is what other objects cannot be made without.
	Ground Rank = iota
	Support
	Workload
	// Custom resources go while their operator still runs.
	Custom
	// Gate is what would refuse requests while its pods are not there.
	Gate
	Ranks
)

// CRD is the kind that defines others.
const CRD = "CustomResourceDefinition"

// Custom reports whether the kind is not one of Kubernetes's own.
func (id ID) Custom() bool {
	return !scheme.Scheme.IsGroupRegistered(id.Group) && id.Group != "apiextensions.k8s.io" && id.Group != "apiregistration.k8s.io"
}

// Rank returns the object's rank.
func (id ID) Rank() Rank {
	switch {
	case id.Custom():
		return Custom
	case id.Kind == CRD, id.Kind == "Namespace":
		return Ground
	case id.Group == "admissionregistration.k8s.io", id.Kind == "APIService":
		return Gate
	case slices.Contains([]string{"Deployment", "DaemonSet", "StatefulSet", "ReplicaSet", "ReplicationController", "Job", "CronJob", "Pod"}, id.Kind):
		return Workload
	}
	return Support
}

// Consent returns what a config must allow before the object is deleted, or "".
func (id ID) Consent() config.Removal {
	switch {
	case id.Is(CRD):
		return config.RemoveCRDs
	case id.Is("Namespace"):
		return config.RemoveNamespaces
	case slices.ContainsFunc(DataKinds(), func(k schema.GroupVersionKind) bool { return k.Group == id.Group && k.Kind == id.Kind }):
		return config.RemoveVolumes
	}
	return ""
}

// DataKinds lists the kinds whose deletion destroys a volume's data.
func DataKinds() []schema.GroupVersionKind {
	return []schema.GroupVersionKind{
		{Version: "v1", Kind: "PersistentVolumeClaim"}, {Version: "v1", Kind: "PersistentVolume"},
		{Group: "kubevirt.io", Version: "v1", Kind: "VirtualMachine"}, {Group: "cdi.kubevirt.io", Version: "v1beta1", Kind: "DataVolume"},
		{Group: "longhorn.io", Version: "v1beta2", Kind: "Volume"}, {Group: "longhorn.io", Version: "v1beta2", Kind: "BackingImage"},
	}
}

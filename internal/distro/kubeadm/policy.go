package kubeadm

import (
	"cmp"
	"encoding/json"
	"errors"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/config"
)

// kubelet's records of which pod has which CPUs and memory.
const (
	cpuManagerState    = kubeletDir + "/cpu_manager_state"
	memoryManagerState = kubeletDir + "/memory_manager_state"
)

// dropOutdatedManagerState removes state files that were written under another policy, as kubelet
// refuses to start with them. kubelet recreates them from the running pods.
func dropOutdatedManagerState(cfg config.Config) error {
	var policies struct {
		CPU    string `json:"cpuManagerPolicy"`
		Memory string `json:"memoryManagerPolicy"`
	}
	// The loader has checked the document's types; an absent one leaves the defaults.
	_ = json.Unmarshal(cfg.Documents.Kubelet, &policies)
	flags := cfg.Components.Kubelet.Args
	var errs []error
	for path, policy := range map[string]string{
		cpuManagerState:    cmp.Or(flags["cpu-manager-policy"], policies.CPU, "none"),
		memoryManagerState: cmp.Or(flags["memory-manager-policy"], policies.Memory, "None"),
	} {
		var stored struct {
			Policy string `json:"policyName"`
		}
		if json.Unmarshal(readTree(path)[path], &stored) == nil && stored.Policy != "" && stored.Policy != policy {
			errs = append(errs, durable.Remove(path))
		}
	}
	return errors.Join(errs...)
}

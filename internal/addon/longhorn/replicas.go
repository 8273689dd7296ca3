// Package longhorn looks after the data that Longhorn keeps on this host's disks.
package longhorn

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host"
)

const (
	asideDir    = "kubetend-aside"
	defaultDisk = "/var/lib/longhorn"
)

// Disks lists the folders that a config gives Longhorn, and its default one.
func Disks(cfg config.Config) []string {
	disks := []string{defaultDisk}
	for _, a := range cfg.Addons {
		if disk := a.Options.Disk; disk != "" && !slices.Contains(disks, filepath.Clean(disk)) {
			disks = append(disks, filepath.Clean(disk))
		}
	}
	return disks
}

// Replicas is the data on the disks that a config gives Longhorn.
type Replicas struct{}

// SetAsideUnknown moves the replicas that the cluster does not know of into folders of that name, and lists them.
func (Replicas) SetAsideUnknown(ctx context.Context, api dynamic.Interface, cfg config.Config, name string) ([]string, error) {
	return SetAsideUnknown(ctx, api, cfg.Name, Disks(cfg), name)
}

// AsideDirs lists where the replicas of those disks are set aside.
func (Replicas) AsideDirs(cfg config.Config) []string {
	dirs := Disks(cfg)
	for i, disk := range dirs {
		dirs[i] = filepath.Join(disk, asideDir)
	}
	return dirs
}

// object has what is of use here of a Node or a Replica of Longhorn's.
type object struct {
	Metadata struct {
		Name string `json:"name"`
	} `json:"metadata"`
	Spec struct {
		Disks map[string]struct {
			Path string `json:"path"`
		} `json:"disks"`
		Directory string `json:"dataDirectoryName"`
	} `json:"spec"`
}

func list(ctx context.Context, api dynamic.Interface, resource string) ([]object, error) {
	found, err := api.Resource(schema.GroupVersionResource{Group: "longhorn.io", Version: "v1beta2", Resource: resource}).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("list Longhorn's %s: %w", resource, err)
	}
	objects := make([]object, len(found.Items))
	for i, item := range found.Items {
		err = errors.Join(err, runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &objects[i]))
	}
	return objects, err
}

// SetAsideUnknown moves the replicas that the cluster has no object for to
// kubetend-aside/LABEL on their own disk, and returns where they are. It looks at
// the given disks, and at those that the cluster has for the node.
// Those that it has set aside earlier, and that the cluster knows again, come back.
func SetAsideUnknown(ctx context.Context, api dynamic.Interface, node string, disks []string, label string) (moved []string, err error) {
	nodes, err := list(ctx, api, "nodes")
	if err != nil {
		return nil, err
	}
	disks = slices.Clone(disks)
	for _, n := range nodes {
		for _, disk := range n.Spec.Disks {
			if n.Metadata.Name == node && filepath.IsAbs(disk.Path) {
				disks = append(disks, disk.Path)
			}
		}
	}
	// The folders are read first: a replica's object is made before its folder.
	var folders []string
	for _, disk := range disks {
		entries, err := os.ReadDir(filepath.Join(disk, "replicas"))
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
			return nil, err
		}
		for _, entry := range entries {
			folders = append(folders, filepath.Join(disk, "replicas", entry.Name()))
		}
	}
	slices.Sort(folders)
	replicas, err := list(ctx, api, "replicas")
	if err != nil {
		return nil, err
	}
	for _, folder := range slices.Compact(folders) {
		name := filepath.Base(folder)
		if slices.ContainsFunc(replicas, func(r object) bool { return r.Spec.Directory == name }) {
			continue
		}
		aside := filepath.Join(folder, "../..", asideDir, label, name)
		if err := host.MoveAside(folder, aside); err != nil {
			return moved, err
		}
		moved = append(moved, aside)
	}
	return moved, bringBack(disks, replicas)
}

func bringBack(disks []string, replicas []object) error {
	for _, disk := range disks {
		// A disk with nothing aside has no such folder. The labels sort by time.
		labels, _ := os.ReadDir(filepath.Join(disk, asideDir))
		for _, label := range slices.Backward(labels) {
			for _, r := range replicas {
				place := filepath.Join(disk, "replicas", r.Spec.Directory)
				if _, err := os.Lstat(place); !errors.Is(err, fs.ErrNotExist) || filepath.Base(place) != r.Spec.Directory {
					continue
				}
				if err := host.MoveAside(filepath.Join(disk, asideDir, label.Name(), r.Spec.Directory), place); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

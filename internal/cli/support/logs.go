package support

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/logfile"
	"github.com/kubetend/kubetend/internal/host/cri"
)

const (
	maxOwnLogs = 24
	// runsKept are a container's last runs, of which the one before may say why it died.
	runsKept = 2
)

// logParts has the ends of the logs of kubetend, its children, and the containers
// of Kubernetes itself. Other pods' logs are their owners' business.
func logParts(runtime cri.Runtime) (parts []part) {
	add := func(name, path string) {
		parts = append(parts, text("logs/"+name, func() (string, error) { return logfile.Since(path, 0) }))
	}
	own := newestFiles(layout.LogDir+"/*.log", layout.LogDir+"/*.log.1")
	if len(own) == 0 {
		parts = append(parts, failed("logs", errors.New(layout.LogDir+" has no logs")))
	} else if len(own) > maxOwnLogs {
		parts = append(parts, failed("logs", fmt.Errorf("only the newest %d of %d logs are taken", maxOwnLogs, len(own))))
	}
	for _, path := range own[:min(len(own), maxOwnLogs)] {
		add(filepath.Base(path), path)
	}
	if runtime.Embedded() {
		add("embedded-containerd.log", runtime.Within.Root+"/containerd.log")
	}
	for _, name := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "coredns"} {
		runs := newestFiles(layout.SystemPodLogs + name + "/*.log")
		for i, path := range runs[:min(len(runs), runsKept)] {
			add("containers/"+name+strings.Repeat(".previous", i)+".log", path)
		}
	}
	return parts
}

// newestFiles leaves out links, which could lead anywhere, and pipes.
func newestFiles(patterns ...string) (paths []string) {
	changed := map[string]time.Time{}
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(pattern) // The patterns are sound.
		for _, path := range matches {
			if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
				paths, changed[path] = append(paths, path), info.ModTime()
			}
		}
	}
	slices.SortStableFunc(paths, func(a, b string) int { return changed[b].Compare(changed[a]) })
	return paths
}

package member

import (
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/host/cri"
)

// CodeReadOnly is the problem of a disk that the node needs and cannot write.
const CodeReadOnly problem.Code = "disk-read-only"

// PodFolders lists the folders that a new pod takes space in.
func (m *Member) PodFolders() []string {
	return []string{layout.KubeletDir, layout.KubeletDir + "/pods", layout.PodLogDir, cri.Runtime(m.Store.Get().Node.Runtime).Folder()}
}

// CheckWritable fails if one of the pods' folders is read-only.
func (m *Member) CheckWritable() error {
	for _, path := range m.PodFolders() {
		if disk, _ := m.Storage.DiskOf(path); disk.ReadOnly {
			return ReadOnly(path)
		}
	}
	return nil
}

// ReadOnly is the problem of a folder that cannot be written.
func ReadOnly(path string) error {
	return &problem.Problem{
		Code: CodeReadOnly, Severity: problem.Error, Message: path + " is read-only",
		Remedy: "look in 'dmesg' for a failing disk, and check its file system; then mount it again with 'mount -o remount,rw'",
	}
}

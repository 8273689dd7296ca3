package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/base/problem"
)

// CodeMounted marks a mount that stands in the way of clearing a folder.
const CodeMounted problem.Code = "still-mounted"

// mountCallTimeout bounds a call that a dead file server can block for good.
const mountCallTimeout = 5 * time.Second

// shareMounts lets the mounts that CSI drivers make in their containers reach
// kubelet's folder.
func shareMounts() error {
	parents, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return !below("/var/lib/kubelet/pods", m.Mountpoint), false
	})
	if err != nil {
		return fmt.Errorf("list the mounts: %w", err)
	}
	if !slices.ContainsFunc(parents, func(m *mountinfo.Info) bool { return peerGroup(m) == "" }) {
		return nil
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""); err != nil {
		return fmt.Errorf("make / a shared mount: %w", err)
	}
	return nil
}

// Unmount detaches every mount strictly below dir, busy or dead, and no mount
// elsewhere. A missing dir is no error.
func Unmount(dir string) error {
	var (
		failures []error
		before   []int
	)
	// Each round can uncover mounts that the ones just detached were hiding.
	for {
		table, outermost, err := mountsBelow(dir)
		if err != nil || len(outermost) == 0 {
			return err
		}
		var tops []int
		for _, m := range outermost {
			tops = append(tops, table.top(m).ID)
		}
		if slices.Equal(tops, before) {
			return errors.Join(append(failures, fmt.Errorf("mounts remain below %s", dir))...)
		}
		before, failures = tops, nil
		for _, m := range outermost {
			failures = append(failures, table.detach(table.top(m)))
		}
	}
}

type mountTable []*mountinfo.Info

// mountsBelow returns all mounts, and those below dir that lie inside no other
// mount below it. It does not touch them, so a dead one cannot block it.
func mountsBelow(dir string) (table mountTable, outermost []*mountinfo.Info, err error) {
	dir, err = resolve(dir)
	if absent(err) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	f, err := os.OpenFile(dir, unix.O_PATH, 0)
	if err != nil {
		return nil, nil, err
	}
	holder, err := mountID(f)
	if err = errors.Join(err, f.Close()); err != nil {
		return nil, nil, err
	}
	if table, err = mountinfo.GetMounts(nil); err != nil {
		return nil, nil, fmt.Errorf("list the mounts: %w", err)
	}
	inside := slices.DeleteFunc(slices.Clone(table), func(m *mountinfo.Info) bool {
		return m.Parent != holder || !below(m.Mountpoint, dir)
	})
	for _, m := range inside {
		if !slices.ContainsFunc(inside, func(other *mountinfo.Info) bool { return below(m.Mountpoint, other.Mountpoint) }) {
			outermost = append(outermost, m)
		}
	}
	return table, outermost, nil
}

// detach takes away m with all that is mounted inside it.
func (t mountTable) detach(m *mountinfo.Info) error {
	if twin := t.twin(m); twin != nil {
		return &problem.Problem{
			Code: CodeMounted, Severity: problem.Error,
			Message: fmt.Sprintf("unmounting %s would unmount %s too", m.Mountpoint, twin.Mountpoint),
			Remedy:  "Unmount it yourself, mount " + twin.Mountpoint + " again if you need it, and try again.",
		}
	}
	// Unmounting from a shared mount also unmounts from its peers, and the peer
	// of a bound folder is the user's own.
	if slices.ContainsFunc(t, func(child *mountinfo.Info) bool { return child.Parent == m.ID }) {
		if err := bounded(func() error { return unix.Mount("", m.Mountpoint, "", unix.MS_REC|unix.MS_PRIVATE, "") }); err != nil {
			return fmt.Errorf("make %s a private mount: %w", m.Mountpoint, err)
		}
	}
	if err := bounded(func() error { return unix.Unmount(m.Mountpoint, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) }); err != nil {
		return fmt.Errorf("unmount %s: %w", m.Mountpoint, err)
	}
	return nil
}

// top returns the last of the mounts that are stacked on m's mount point.
func (t mountTable) top(m *mountinfo.Info) *mountinfo.Info {
	for _, over := range t {
		if over.Parent == m.ID && over.Mountpoint == m.Mountpoint {
			return t.top(over)
		}
	}
	return m
}

// twin returns the mount on a user's folder that would go with m, when m is
// stacked on a bind mount of that folder. No path leads to a covered mount, so
// it cannot be made private.
func (t mountTable) twin(m *mountinfo.Info) *mountinfo.Info {
	covered := t.byID(m.Parent)
	if covered == nil || covered.Mountpoint != m.Mountpoint || peerGroup(covered) == "" {
		return nil
	}
	for _, other := range t {
		parent := t.byID(other.Parent)
		if parent != nil && other.Mountpoint != m.Mountpoint && peerGroup(parent) == peerGroup(covered) &&
			filepath.Join(parent.Root, strings.TrimPrefix(other.Mountpoint, parent.Mountpoint)) == covered.Root {
			return other
		}
	}
	return nil
}

func (t mountTable) byID(id int) *mountinfo.Info {
	if i := slices.IndexFunc(t, func(m *mountinfo.Info) bool { return m.ID == id }); i >= 0 {
		return t[i]
	}
	return nil
}

// peerGroup is empty for a mount that is not shared.
func peerGroup(m *mountinfo.Info) string {
	for field := range strings.FieldsSeq(m.Optional) {
		if group, ok := strings.CutPrefix(field, "shared:"); ok {
			return group
		}
	}
	return ""
}

// bounded abandons a system call that does not return.
func bounded(call func() error) error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case err := <-done:
		return err
	case <-time.After(mountCallTimeout):
		return fmt.Errorf("its file system gave no answer within %s", mountCallTimeout)
	}
}

// mountID tells mounts apart, even bind mounts of one file system. statx could
// too, but only since Linux 5.8.
func mountID(f *os.File) (int, error) {
	info, err := os.ReadFile(fmt.Sprintf("/proc/self/fdinfo/%d", f.Fd()))
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(string(info)) {
		if id, ok := strings.CutPrefix(line, "mnt_id:"); ok {
			return strconv.Atoi(strings.TrimSpace(id))
		}
	}
	return 0, fmt.Errorf("the kernel does not say which mount holds %s", f.Name())
}

// resolve follows the links in the path of a folder that is about to be
// cleared, and refuses what can only be a mistake.
func resolve(dir string) (string, error) {
	if !filepath.IsAbs(dir) {
		return "", fmt.Errorf("refusing to clear %q: the path is not absolute", dir)
	}
	resolved, err := filepath.EvalSymlinks(dir)
	if resolved == "/" {
		return "", fmt.Errorf("refusing to clear %s: it is the root folder", dir)
	}
	return resolved, err
}

// below reports whether the clean path lies strictly inside dir.
func below(path, dir string) bool {
	return path != dir && strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

func stillMounted(path string) error {
	return &problem.Problem{
		Code: CodeMounted, Severity: problem.Error,
		Message: path + " is a mount point, so it was left alone",
		Remedy:  "Unmount it and try again.",
	}
}

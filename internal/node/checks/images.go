package checks

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/node/repair"
)

// The problems of images that were on the node before.
const (
	CodeImagesGone   problem.Code = "images-gone"
	CodeImageDamaged problem.Code = "image-damaged"
)

func (c *checker) imageChecks() []upkeep.Check {
	layers := &layerWatch{checker: c}
	return []upkeep.Check{
		{Name: "images", Every: 30 * time.Second, Unhurried: true, Detect: c.findMissingImages, Repair: c.restoreImages},
		{Name: "image-files", Budget: 20, Detect: layers.find, Repair: layers.repair},
	}
}

func (c *checker) findMissingImages(ctx context.Context) error {
	want := c.Started.Images()
	if want.Required == nil && want.Archived == nil {
		return nil
	}
	client, err := c.Dial(c.Store.Get().Node.Runtime)
	if err != nil {
		return err
	}
	// The runtime's probe reports a runtime that is down.
	missing, _ := client.Lacking(ctx, want)
	if missing == nil {
		return nil
	}
	return &problem.Problem{
		Code: CodeImagesGone, Severity: problem.Warning, Message: "images that the node needs are gone: " + strings.Join(missing, ", "),
		Remedy: "kubetend brings them back by itself; if it cannot, run 'kubetend up --bundle FILE'",
	}
}

func (c *checker) restoreImages(ctx context.Context) (string, error) {
	if c.findFullDisk(ctx) != nil {
		return "", upkeep.HeldError("the disk is full")
	}
	// A start also loads images, and two concurrent loads would undo each other's work.
	if !c.Started.Loading().TryAcquire(1) {
		return "", repair.ErrBusy
	}
	defer c.Started.Loading().Release(1)
	client, err := c.Dial(c.Store.Get().Node.Runtime)
	if err != nil {
		return "", err
	}
	return "brought them back, pinned", client.EnsureImages(ctx, c.Started.Images())
}

// layerWatch is the check of unpacked images. A power cut soon after a pull leaves their files empty.
type layerWatch struct {
	*checker
	exited  map[string]bool
	pauses  map[string]pause
	damaged map[string][]string // files by image
}

// pause is a back-off, so that the image of a pod that always fails is not read at every restart.
type pause struct {
	until  time.Time
	length time.Duration
}

func (l *layerWatch) find(ctx context.Context) error {
	client, err := l.Dial(l.Store.Get().Node.Runtime)
	if err != nil {
		return err
	}
	if l.pauses == nil {
		l.pauses, l.damaged = map[string]pause{}, map[string][]string{}
	}
	// Ignore the error: a runtime that is down yields no suspects.
	var suspects []string
	suspects, l.exited, _ = client.NeverStarted(ctx, l.exited)
	// A sandbox that cannot start, or a container that cannot be created, leaves no exited container,
	// so suspect the node's own images once it has been unhealthy for a while. The second case gets a
	// longer wait: it is rarer, and reading all images would delay a slow machine's start.
	own, unwell := l.Started.Images(), l.Status.UnwellFor()
	for _, image := range slices.Concat(own.Required, own.Archived) {
		if unwell > 15*time.Minute || unwell > time.Minute && cri.IsPause(image) {
			suspects = append(suspects, image)
		}
	}
	// Recheck the damaged images, which may have been pulled again.
	suspects = slices.AppendSeq(suspects, maps.Keys(l.damaged))
	maps.DeleteFunc(l.pauses, func(_ string, p pause) bool { return time.Since(p.until) > day })
	for _, image := range suspects {
		if last := l.pauses[image]; time.Now().After(last.until) {
			length := min(max(2*last.length, time.Minute), day)
			l.pauses[image] = pause{time.Now().Add(length), length}
			delete(l.damaged, image)
			// An image that cannot be compared is not known to be damaged.
			if files, _ := client.CompareImage(ctx, image, false); files != nil {
				l.damaged[image] = files
			}
		}
	}
	var found problem.List
	for _, image := range slices.Sorted(maps.Keys(l.damaged)) {
		files := l.damaged[image]
		found = append(found, problem.Problem{
			Code: CodeImageDamaged, Severity: problem.Error, Message: fmt.Sprintf("files of the image %s are gone or cut short (%d)", image, len(files)),
			Evidence: fmt.Sprintf("%q", files[:min(5, len(files))]), Remedy: "kubetend writes them again by itself; or remove the image, and pull it again",
		})
	}
	if found == nil {
		return nil
	}
	return found
}

func (l *layerWatch) repair(ctx context.Context) (string, error) {
	client, err := l.Dial(l.Store.Get().Node.Runtime)
	for image := range l.damaged {
		if err == nil {
			if _, err = client.CompareImage(ctx, image, true); err == nil {
				delete(l.damaged, image)
				delete(l.pauses, image)
			}
		}
	}
	return "wrote them again from the image's layers", err
}

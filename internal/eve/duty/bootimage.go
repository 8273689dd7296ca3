package duty

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"

	"github.com/kubetend/kubetend/internal/artifact/ociarchive"
	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/eve/overlay"
	"github.com/kubetend/kubetend/internal/host/cri"
)

// The boot image has the kernel with which EVE runs a container as a virtual
// machine. No registry has it, and its archive gives it another name.
const (
	bootArchive = "/etc/external-boot-image.tar"
	bootImage   = "docker.io/lfedge/eve-external-boot-image:latest"
	// renamedArchive has a fixed name, so that power cuts cannot leave several copies.
	renamedArchive = layout.StateDir + "/eve-boot-image.tar"
)

func (d *Duties) bootImageCheck() upkeep.Check {
	// The archive changes only with a boot.
	var id string
	return upkeep.Check{
		Name: "eve-boot-image",
		Detect: func(ctx context.Context) error {
			if !durable.Host().Exists(bootArchive) {
				return nil
			}
			return d.forAddon(overlay.KubeVirt, func(client *cri.Client) error {
				if id == "" {
					if err := withBootImage(func(image ociarchive.Image) error { id = image.ID(); return nil }); err != nil {
						return err
					}
				}
				if has, err := client.HasImage(ctx, bootImage, id); has || err != nil {
					return err
				}
				return due(bootImage + " is missing, or from another release of EVE")
			})
		},
		Repair: func(ctx context.Context) (string, error) {
			return "imported it", d.forAddon(overlay.KubeVirt, func(client *cri.Client) error {
				return withBootImage(func(image ociarchive.Image) error { return load(ctx, client, image) })
			})
		},
	}
}

func withBootImage(use func(ociarchive.Image) error) error {
	file, err := os.Open(bootArchive)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	switch images, err := ociarchive.Read(io.NewSectionReader(file, 0, info.Size()), runtime.GOARCH); {
	case err != nil:
		return fmt.Errorf("read %s: %w", bootArchive, err)
	case len(images) == 0:
		return fmt.Errorf("%s has no image for %s", bootArchive, runtime.GOARCH)
	default:
		images[0].Name = bootImage
		return use(images[0])
	}
}

func load(ctx context.Context, client *cri.Client, image ociarchive.Image) error {
	file, err := os.OpenFile(renamedArchive, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err = errors.Join(ociarchive.Write(file, []ociarchive.Image{image}), file.Close()); err == nil {
		err = client.EnsureImages(ctx, cri.Images{Archive: renamedArchive, Archived: []string{image.Name}})
	}
	return errors.Join(err, os.Remove(renamedArchive))
}

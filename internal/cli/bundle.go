package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/kubetend/kubetend/internal/addon/source"
	"github.com/kubetend/kubetend/internal/artifact"
	"github.com/kubetend/kubetend/internal/artifact/bundle"
	"github.com/kubetend/kubetend/internal/artifact/ociarchive"
	"github.com/kubetend/kubetend/internal/base/terminal"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/daemon"
)

func (a *app) bundleCommand() *cobra.Command {
	return group("bundle", "Make and inspect air-gap bundles", a.bundleCreateCommand(), a.bundleInspectCommand())
}

// createdBundle is the result of bundle create.
type createdBundle struct {
	bundle.Manifest

	File    string `json:"file"`
	Changed bool   `json:"changed"`
}

func (a *app) bundleCreateCommand() *cobra.Command {
	var configFile string
	var withoutAddonImages bool
	spec := artifact.BundleSpec{Progress: func(line string) { fmt.Fprintln(a.stderr, terminal.Plain(line)) }}
	cmd := &cobra.Command{
		Use:   "create FILE",
		Short: "Put the programs and images that a node needs into one file",
		Example: "  kubetend bundle create edge.tar --arch arm64 --image nginx:1.29\n" +
			"  kubetend bundle create edge.tar --from ./downloads",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			file := args[0]
			if info, err := os.Stat(file); err == nil && info.Size() > 0 && info.Mode().IsRegular() {
				if _, err := bundle.Inspect(file); err != nil {
					return usageError{fmt.Errorf("%s exists and is not a complete bundle, so it is not replaced; remove it or name another file", file)}
				}
			}
			if err := completeBundleSpec(&spec, configFile); err != nil {
				return usageError{err}
			}
			if len(spec.Config.Addons) > 0 {
				spec.Addons = func(ctx context.Context, dir string) ([]byte, []string, error) {
					cfg := spec.Config
					cfg.Version = cmp.Or(spec.Version, cfg.Distribution.DefaultVersion())
					pack, images, err := (&source.Loader{CacheDir: dir}).Gather(ctx, cfg)
					if withoutAddonImages {
						images = nil
					}
					return pack, images, err
				}
			}
			// Whatever keeps the earlier file from being verified makes this a change.
			before, unusable := bundle.Verify(cmd.Context(), file)
			m, err := artifact.CreateBundle(cmd.Context(), file, spec)
			if err != nil {
				return err
			}
			result := createdBundle{Manifest: m, File: file, Changed: unusable != nil || !m.Equal(before)}
			return a.print(result, func(w io.Writer) {
				fmt.Fprintf(w, "Wrote %s: %s\n", file, summarizeBundle(m))
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&spec.Version, "version", "", "the version of Kubernetes or k3s (default: the config's version, else the version in --from, else the newest tested)")
	flags.StringVar(&spec.Arch, "arch", runtime.GOARCH, "the nodes' architecture: amd64 or arm64")
	flags.StringVar(&spec.From, "from", "", "take the programs and images from this folder instead of downloading them")
	flags.StringArrayVar(&spec.Images, "image", nil, "an additional image to include; may be repeated")
	flags.BoolVar(&spec.WithoutRuntime, "without-runtime", false, "leave out containerd, runc and the CNI plugins")
	flags.BoolVar(&withoutAddonImages, "without-addon-images", false, "include the add-ons' manifests but not their images")
	flags.StringVarP(&configFile, "file", "f", "", "a node config from which to take the version, add-ons, mirrors, credentials, proxy and image repository")
	return cmd
}

// completeBundleSpec adds the config and checks the flags, before any work is done.
func completeBundleSpec(spec *artifact.BundleSpec, configFile string) (err error) {
	spec.Config = config.Default()
	if configFile != "" {
		if spec.Config, err = daemon.Loader().Load(configFile, ""); err != nil {
			return err
		}
	}
	faults := []error{artifact.CheckArch(spec.Arch)}
	if version := cmp.Or(spec.Version, spec.Config.Version); version != "" {
		spec.Version, err = artifact.ParseVersion(version)
		faults = append(faults, err)
	}
	for _, image := range spec.Images {
		_, err := ociarchive.Normalize(image)
		faults = append(faults, err)
	}
	return errors.Join(faults...)
}

// inspectedBundle is the result of bundle inspect.
type inspectedBundle struct {
	bundle.Manifest

	Verified bool `json:"verified"`
}

func (a *app) bundleInspectCommand() *cobra.Command {
	var result inspectedBundle
	cmd := &cobra.Command{
		Use:   "inspect FILE",
		Short: "List what a bundle holds",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if result.Verified {
				result.Manifest, err = bundle.Verify(cmd.Context(), args[0])
			} else {
				result.Manifest, err = bundle.Inspect(args[0])
			}
			if err != nil {
				return err
			}
			return a.print(result, result.write)
		},
	}
	cmd.Flags().BoolVar(&result.Verified, "verify", false, "read the whole bundle and check every file's digest")
	return cmd
}

func (b inspectedBundle) write(w io.Writer) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%s\n\nFILE\tSIZE\tSHA-256\n", summarizeBundle(b.Manifest))
	for _, f := range b.Files {
		fmt.Fprintf(table, "%s\t%.1f MB\t%s\n", f.Name, float64(f.Size)/1e6, f.SHA256)
	}
	fmt.Fprint(table, "\nIMAGE\tDIGEST\n")
	for _, image := range b.Images {
		fmt.Fprintf(table, "%s\t%s\n", image.Name, image.Digest)
	}
	if b.Verified {
		fmt.Fprint(table, "\nEvery file matches its digest.\n")
	}
	_ = table.Flush() // w is a buffer
}

func summarizeBundle(m bundle.Manifest) string {
	var size int64
	for _, f := range m.Files {
		size += f.Size
	}
	return fmt.Sprintf("%s %s for %s, %d images, %.0f MB", m.Distribution, m.Version, m.Arch, len(m.Images), float64(size)/1e6)
}

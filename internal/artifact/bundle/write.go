package bundle

import (
	"archive/tar"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/kubetend/kubetend/internal/base/durable"
)

// Write replaces path with the bundle that m describes, or leaves it as it was.
// Sources gives the path of each component's file. The same manifest always
// gives the same bytes.
func Write(ctx context.Context, path string, m Manifest, sources map[string]string) error {
	if err := m.validate(); err != nil {
		return fmt.Errorf("make a bundle: %w", err)
	}
	head, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return fmt.Errorf("make a bundle: %w", err)
	}
	if len(head) > maxManifestSize {
		return fmt.Errorf("make a bundle: %w", manifestTooLarge(int64(len(head))))
	}
	r, w := io.Pipe()
	defer r.Close()
	go func() { w.CloseWithError(writeArchive(ctx, w, head, m.Files, sources)) }()
	return durable.WriteFrom(path, r, m.Mode())
}

func writeArchive(ctx context.Context, w io.Writer, head []byte, files []File, sources map[string]string) error {
	archive := tar.NewWriter(w)
	if err := archive.WriteHeader(header(manifestName, int64(len(head)))); err != nil {
		return err
	}
	if _, err := archive.Write(head); err != nil {
		return err
	}
	for _, f := range files {
		if err := writeFile(ctx, archive, f, sources[f.Component]); err != nil {
			return fmt.Errorf("add %s: %w", f.Name, err)
		}
	}
	return archive.Close()
}

func writeFile(ctx context.Context, archive *tar.Writer, f File, path string) error {
	source, err := os.Open(path)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := archive.WriteHeader(header(f.Name, f.Size)); err != nil {
		return err
	}
	// The file may have changed since it was measured.
	_, err = io.Copy(archive, f.checked(ctx, source))
	return err
}

func header(name string, size int64) *tar.Header {
	return &tar.Header{Typeflag: tar.TypeReg, Name: name, Size: size, Mode: 0o644, ModTime: time.Unix(0, 0)}
}

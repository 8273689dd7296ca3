package prepare

import (
	"context"
	"path/filepath"
	"runtime"

	"github.com/kubetend/kubetend/internal/artifact/download"
)

const releaseSite = "https://dl.k8s.io"

// fetchRelease downloads programs and checks each against its published digest.
func fetchRelease(ctx context.Context, site, version string, programs []string, dir string) error {
	for _, program := range programs {
		url := site + "/release/" + version + "/bin/linux/" + runtime.GOARCH + "/" + program
		file := download.File{URL: url, ChecksumURL: url + ".sha256"}
		if _, err := (download.Client{}).Fetch(ctx, file, filepath.Join(dir, program), 0o755); err != nil {
			return err
		}
	}
	return nil
}

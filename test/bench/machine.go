//go:build lab

package main

import (
	"context"
	"debug/buildinfo"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/test/bench/report"
)

// describeRun names the machine, whose kernel the hosts share.
func describeRun(ctx context.Context, bin string) (report.Run, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return report.Run{}, err
	}
	cpus, errCPU := proc.CPUInfo()
	memory, errMemory := proc.Meminfo()
	kubetend, errKubetend := buildinfo.ReadFile(filepath.Join(bin, "kubetend"))
	kernel, errKernel := versionFrom(ctx, "uname", "-r")
	if err := errors.Join(errCPU, errMemory, errKubetend, errKernel); err != nil {
		return report.Run{}, fmt.Errorf("describe the machine: %w", err)
	}
	cores := fmt.Sprintf("%d %s cores", runtime.NumCPU(), strings.TrimSpace(cpus[0].ModelName+" "+runtime.GOARCH))
	return report.Run{
		Started:  time.Now().UTC().Truncate(time.Second),
		Hardware: fmt.Sprintf("%s, %.0f GB of memory", cores, float64(*memory.MemTotalBytes)/1e9),
		Software: fmt.Sprintf("kubetend %s, Kubernetes %s, containerd %s, Linux %s", kubetend.Main.Version, release.NewestKubernetes, release.Containerd, kernel),
	}, nil
}

// versionFrom returns the first version that a program prints, else its first line.
func versionFrom(ctx context.Context, program string, args ...string) (string, error) {
	out, err := exec.CommandContext(ctx, program, args...).Output()
	if err != nil {
		return "", fmt.Errorf("run %s: %w", program, err)
	}
	line, _, _ := strings.Cut(string(out), "\n")
	if version := regexp.MustCompile(`\d+\.\d+\.\d+`).FindString(line); version != "" {
		return version, nil
	}
	return line, nil
}

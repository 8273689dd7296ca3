package cri

import (
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubetend/kubetend/internal/base/testdata/testenv"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/podnet"
)

// newPodMachine returns a running machine whose sandbox image holds busybox.
func newPodMachine(t *testing.T) *machine {
	t.Helper()
	m := newMachine(t)
	busybox, err := exec.LookPath("busybox")
	if err != nil {
		testenv.Skipf(t, "needs a static busybox")
	}
	program, err := elf.NewFile(strings.NewReader(read(t, busybox)))
	if err != nil || program.Section(".interp") != nil {
		testenv.Skipf(t, "needs a static busybox")
	}

	// A pod network that sets up nothing and cannot tear it down.
	const plugin = `#!/bin/sh
cat >/dev/null
if [ "$CNI_COMMAND" = DEL ]; then echo '{"code": 100, "msg": "no teardown"}'; exit 1; fi
echo '{"cniVersion": "0.3.1", "interfaces": [{"name": "eth0"}], "ips": [{"version": "4", "interface": 0, "address": "192.0.2.2/24"}]}'
`
	write(t, podnet.BinDir+"/loopback", plugin)
	write(t, podnet.BinDir+"/broken", plugin)
	write(t, podnet.ConfDir+"/00-test.conflist", `{"cniVersion": "0.3.1", "name": "test", "plugins": [{"type": "broken"}]}`)
	m.start()
	must(t, m.EnsureImages(m.ctx, archiveOf(t, map[string]v1.Image{pauseImage: newImage(t, file{"busybox", read(t, busybox)})})))
	return m
}

type pod struct {
	id     string
	config *runtimeapi.PodSandboxConfig
}

func kubeletLabels(namespace, name string) map[string]string {
	return map[string]string{podNamespaceLabel: namespace, podUIDLabel: "uid-" + name}
}

func (m *machine) runPod(name string, labels map[string]string, network runtimeapi.NamespaceMode) pod {
	m.tb.Helper()
	config := &runtimeapi.PodSandboxConfig{
		Metadata:     &runtimeapi.PodSandboxMetadata{Name: name, Namespace: labels[podNamespaceLabel], Uid: "uid-" + name},
		Labels:       labels,
		Annotations:  map[string]string{"of": name},
		LogDirectory: "/run/logs/" + name,
		Linux: &runtimeapi.LinuxPodSandboxConfig{
			CgroupParent:    ".", // within the test's own
			SecurityContext: &runtimeapi.LinuxSandboxSecurityContext{NamespaceOptions: &runtimeapi.NamespaceOption{Network: network}},
		},
	}
	resp, err := m.runtime.RunPodSandbox(m.ctx, &runtimeapi.RunPodSandboxRequest{Config: config})
	must(m.tb, err)
	return pod{resp.GetPodSandboxId(), config}
}

func (m *machine) runContainer(p pod, name string, command ...string) (string, error) {
	m.tb.Helper()
	resp, err := m.runtime.CreateContainer(m.ctx, &runtimeapi.CreateContainerRequest{
		PodSandboxId:  p.id,
		SandboxConfig: p.config,
		Config: &runtimeapi.ContainerConfig{
			Metadata: &runtimeapi.ContainerMetadata{Name: name},
			Image:    &runtimeapi.ImageSpec{Image: pauseImage},
			Command:  command,
			Labels:   p.config.GetLabels(),
			LogPath:  name + ".log",
		},
	})
	must(m.tb, err)
	_, err = m.runtime.StartContainer(m.ctx, &runtimeapi.StartContainerRequest{ContainerId: resp.GetContainerId()})
	return resp.GetContainerId(), err
}

// sleepers counts the sandboxes and containers that run the image's default command.
func sleepers(tb testing.TB) int {
	tb.Helper()
	pids, err := processes()
	must(tb, err)
	return len(slices.DeleteFunc(pids, func(pid int) bool {
		return !strings.HasPrefix(strings.Join(commandLine(pid), " "), "/busybox sleep")
	}))
}

// awaitSleepers waits for runc, which reports a start just before it executes the program.
func (m *machine) awaitSleepers(count int) {
	m.tb.Helper()
	must(m.tb, await(m.ctx, time.Minute, func(context.Context) error {
		if running := sleepers(m.tb); running != count {
			return fmt.Errorf("%d programs run, want %d", running, count)
		}
		return nil
	}))
}

func TestContainersAndDeath(t *testing.T) {
	m := newPodMachine(t)
	_, err := m.runContainer(m.runPod("web", kubeletLabels("default", "web"), runtimeapi.NamespaceMode_NODE), "web")
	must(t, err)
	p := m.runPod("scheduler", kubeletLabels("kube-system", "scheduler"), runtimeapi.NamespaceMode_NODE)
	alive, err := m.runContainer(p, "alive")
	must(t, err)
	unstarted, err := m.runContainer(p, "unstarted", "/absent")
	if err == nil {
		t.Fatal("a program that is not there started")
	}
	dead, err := m.runContainer(p, "dead", "/busybox", "sh", "-c",
		`echo 'Error: unknown flag: --x'; /busybox seq 900; /busybox printf '%020000d\n' 7; exit 3`)
	must(t, err)

	var listed []Container
	must(t, await(m.ctx, time.Minute, func(ctx context.Context) error {
		if listed, err = m.Containers(ctx, "kube-system"); err == nil && !listed[0].Exited {
			return errors.New("still running")
		}
		return err
	}))
	if len(listed) != 3 || listed[0].ID != dead || listed[1].ID != unstarted || listed[2].ID != alive {
		t.Fatalf("containers = %+v", listed)
	}
	if c := listed[2]; !c.Running || c.Exited || c.Name != "alive" || c.PodName != "scheduler" ||
		c.PodNamespace != "kube-system" || c.PodUID != "uid-scheduler" || c.PodAnnotations["of"] != "scheduler" {
		t.Errorf("container = %+v", c)
	}

	death, err := m.Death(m.ctx, dead)
	must(t, err)
	if death.ExitCode != 3 || death.Started.IsZero() || death.Finished.IsZero() ||
		!strings.HasPrefix(death.Output, "Error: unknown flag: --x\n1\n2\n") ||
		!strings.HasSuffix(death.Output, "\n900\n"+strings.Repeat("0", 19999)+"7\n") {
		t.Errorf("death = %.200v", death)
	}
	death, err = m.Death(m.ctx, unstarted)
	must(t, err)
	if !death.Started.IsZero() || !strings.Contains(death.Message, "/absent") {
		t.Errorf("death = %+v", death)
	}
}

func TestRemovePods(t *testing.T) {
	m := newPodMachine(t)
	foreign := m.runPod("foreign", nil, runtimeapi.NamespaceMode_NODE)
	for name, network := range map[string]runtimeapi.NamespaceMode{"etcd": runtimeapi.NamespaceMode_NODE, "web": runtimeapi.NamespaceMode_POD} {
		_, err := m.runContainer(m.runPod(name, kubeletLabels("default", name), network), name)
		must(t, err)
	}

	m.awaitSleepers(5)
	for range 2 {
		must(t, m.RemovePods(m.ctx))
	}
	containers, err := m.Containers(m.ctx, "default")
	must(t, err)
	networks, err := os.ReadDir("/run/netns")
	must(t, err)
	if running := sleepers(t); running != 1 || len(containers) > 0 || len(networks) > 0 {
		t.Errorf("left %d processes, containers %v and networks %v; want only the foreign pod", running, containers, networks)
	}
	_, err = m.runtime.RemovePodSandbox(m.ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: foreign.id})
	must(t, err)
}

func TestRemove(t *testing.T) {
	m := newPodMachine(t)
	_, err := m.runContainer(m.runPod("web", kubeletLabels("default", "web"), runtimeapi.NamespaceMode_NODE), "web")
	must(t, err)
	m.awaitSleepers(2)
	// runc's records outlive the state folder here, so that the cgroups can be removed.
	m.exec("cp", "-a", containerdState+"/runc/k8s.io", "/run/runc-records")
	t.Cleanup(func() {
		records, err := os.ReadDir("/run/runc-records")
		must(t, err)
		for _, record := range records {
			_, err := output(context.Background(), time.Minute, "runc", "--root", "/run/runc-records", "delete", "--force", record.Name())
			must(t, err)
		}
	})

	if m.target.Remove() == nil {
		t.Fatal("removed a runtime that is running")
	}
	m.kill()
	must(t, Runtime{Kind: m.target.Kind, Endpoint: m.target.Endpoint}.Remove())
	if running := sleepers(t); running != 2 || !host.Exists(containerdState) {
		t.Fatalf("touched a host's runtime: %d processes are left", running)
	}

	borrowed := m.target
	borrowed.OwnsData = false
	must(t, borrowed.Remove())
	if running := sleepers(t); running > 0 || host.Exists(containerdState) || host.Exists(configDir) || !host.Exists(containerdRoot) {
		t.Errorf("want only the data left; %d processes are", running)
	}
	must(t, m.target.Remove())
	if host.Exists(containerdRoot) {
		t.Error("the data is left")
	}
}

func TestShimOfAnotherContainerdIsSpared(t *testing.T) {
	m := newMachine(t)
	must(t, os.Mkdir(containerdState, 0o700))
	// As in a container: the same socket path, on another file system.
	shim := exec.Command("unshare", "--mount", "bash", "-c",
		`mount -t tmpfs tmpfs "$1" && exec -a containerd-shim-runc-v2 bash -c 'echo; read' - -address "$2"`, "-", containerdState, m.target.socket())
	stdin, err := shim.StdinPipe()
	must(t, err)
	stdout, err := shim.StdoutPipe()
	must(t, errors.Join(err, shim.Start()))
	_, err = stdout.Read(make([]byte, 1))
	must(t, errors.Join(err, endShims(m.ctx, m.target.socket())))

	_, err = stdin.Write([]byte("\n"))
	must(t, errors.Join(err, shim.Wait()))
}

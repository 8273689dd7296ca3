package cri

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host"
)

func TestInstall(t *testing.T) {
	m := newMachine(t)
	install := func(change string) {
		t.Helper()
		setup, err := m.target.Setup(m.ctx, m.settings)
		must(t, err)
		if setup.Installed() {
			t.Errorf("%s went unnoticed", change)
		}
		must(t, setup.Install())
		if !setup.Installed() {
			t.Errorf("not installed after %s", change)
		}
	}
	install("the first start")
	m.settings.Config.Registries = map[string]config.Registry{"a.test": {}, "b.test:5000": {}}
	install("a new registry")
	delete(m.settings.Config.Registries, "a.test")
	install("a dropped registry")
	if host.Exists(hostsDir+"/a.test") || !host.Exists(hostsDir+"/b.test:5000/hosts.toml") {
		t.Error("want only the dropped registry's folder removed")
	}
	m.settings.Config.Proxy.HTTPS = "http://user:secret@proxy.test"
	install("a new proxy")
	must(t, os.Truncate(containerdConfigFile, 0))
	install("an emptied file")

	for _, path := range []string{configDir, recordFile, containerdConfigFile} {
		info, err := os.Stat(path)
		must(t, err)
		if info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
	}
}

func TestCgroupDriverAcrossRestarts(t *testing.T) {
	m := newMachine(t)
	for _, want := range []string{"systemd", "cgroupfs"} {
		m.settings.Facts.CgroupDriver = want
		m.start()
		got, err := m.CgroupDriver(m.ctx)
		must(t, err)
		if got != want {
			t.Errorf("driver = %q, want %q", got, want)
		}
		m.kill()
		if m.Healthy(m.ctx) == nil {
			t.Error("a dead runtime is healthy")
		}
	}
}

// setUpRelease renders for a containerd that only tells its version.
func setUpRelease(t *testing.T, release string, cfg config.Config) (Setup, error) {
	t.Helper()
	dir := t.TempDir()
	write(t, filepath.Join(dir, "containerd"), "#!/bin/sh\necho containerd github.com/containerd/containerd "+release+" abc\n")
	setup, err := managed(config.Containerd).Setup(t.Context(), Settings{Config: cfg, ProgramDirs: []string{dir}, SandboxImage: "p:1"})
	if err == nil && !strings.HasPrefix(setup.Spec.Env[0], "PATH="+dir+":") {
		t.Errorf("environment = %q", setup.Spec.Env)
	}
	return setup, err
}

func TestSELinuxIsOnOnlyIfAskedFor(t *testing.T) {
	for _, asked := range []bool{false, true} {
		var cfg config.Config
		cfg.Runtime.SELinux = asked
		setup, err := setUpRelease(t, "v2.3.7", cfg)
		must(t, err)
		if on := strings.Contains(string(setup.files[containerdConfigFile]), "enable_selinux = true"); on != asked {
			t.Errorf("asked: %v, and on: %v", asked, on)
		}
		if warned := (Runtime{Kind: config.Containerd}).Unapplied(cfg) != nil; warned != asked {
			t.Errorf("asked of the host's containerd: %v, and warned: %v", asked, warned)
		}
	}
}

func TestKeysFollowContainerdVersion(t *testing.T) {
	keys := []string{"version = 2", "version = 3", "sandbox_image =", "sandbox =", "bin_dir =", "bin_dirs =", "sync_fs = true", "local_image_pull = true"}
	for release, want := range map[string][]string{
		"1.6.20~ds1":  {"version = 2", "sandbox_image =", "bin_dir ="},
		"v1.7.28":     {"version = 2", "sandbox_image =", "bin_dir =", "sync_fs = true"},
		"v2.0.5":      {"version = 3", "sandbox =", "bin_dir =", "sync_fs = true"},
		"2.1.5+extra": {"version = 3", "sandbox =", "bin_dirs =", "sync_fs = true", "local_image_pull = true"},
	} {
		setup, err := setUpRelease(t, release, config.Config{})
		must(t, err)
		file := string(setup.files[containerdConfigFile])
		if got := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !strings.Contains(file, key) }); !slices.Equal(got, want) {
			t.Errorf("%s has %q, want %q", release, got, want)
		}
	}
	for _, release := range []string{"v1.5.9", "unknown"} {
		_, err := setUpRelease(t, release, config.Config{})
		wantProblem(t, err, CodeUnsupported)
	}
}

func TestBadRegistries(t *testing.T) {
	mirror := func(url, user string) config.Registry {
		return config.Registry{Mirrors: []config.Mirror{{URL: url, Access: config.Access{Username: user, Password: "secret"}}}}
	}
	for want, registries := range map[string]map[string]config.Registry{
		"not a host name":      {"..": {}},
		"no valid URL":         {"a.test": mirror("http://me:secret@%", "")},
		"two different logins": {"a.test": mirror("https://m.test/a", "one"), "b.test": mirror("https://m.test/b", "two")},
	} {
		_, err := setUpRelease(t, "v2.1.5", config.Config{Node: config.Node{Registries: registries}})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %q and no password", err, want)
		}
	}
}

func TestSetUpCRIO(t *testing.T) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "crio"), "")
	t.Setenv("PATH", dir)
	s := Settings{Facts: host.Facts{CgroupDriver: "cgroupfs"}, SandboxImage: pauseImage}
	s.Config.Registries = map[string]config.Registry{"docker.io": {
		Access:  config.Access{Username: "a", Password: "b"},
		Mirrors: []config.Mirror{{URL: "https://z.test/v2/hub/"}, {URL: "http://a.test:5000"}},
	}}
	setup, err := managed(config.CRIO).Setup(t.Context(), s)
	must(t, err)

	const want = `[[registry]]
location = 'docker.io'

[[registry.mirror]]
location = 'z.test/hub'

[[registry.mirror]]
location = 'a.test:5000'
insecure = true
`
	if got := string(setup.files[crioRegistriesDir+"/kubetend.conf"]); got != want {
		t.Errorf("registries:\n%s", got)
	}
	if got := string(setup.files[crioAuthFile]); got != `{"auths":{"docker.io":{"auth":"YTpi"}}}` {
		t.Errorf("logins: %s", got)
	}
	for _, arg := range []string{"--cgroup-manager=cgroupfs", "--conmon-cgroup=pod", "--global-auth-file=" + crioAuthFile} {
		if !slices.Contains(setup.Spec.Args, arg) {
			t.Errorf("%s is not in %q", arg, setup.Spec.Args)
		}
	}
}

func TestUnapplied(t *testing.T) {
	var cfg config.Config
	if got := (Runtime{Kind: config.Containerd}).Unapplied(cfg); len(got) > 0 {
		t.Errorf("warned without cause: %v", got)
	}
	cfg.Proxy.HTTPS = "http://proxy.test"
	cfg.Registries = map[string]config.Registry{"a.test": {Access: config.Access{CAFile: "/ca.pem"}}}
	for r, want := range map[Runtime]int{
		{Kind: config.Containerd}:                2,
		{Kind: config.CRIO}:                      2,
		{Kind: config.Containerd, Managed: true}: 0,
		{Kind: config.CRIO, Managed: true}:       1,
	} {
		if got := r.Unapplied(cfg); len(got) != want || got.Blocking() {
			t.Errorf("%+v: got %v, want %d warnings", r, got, want)
		}
	}
}

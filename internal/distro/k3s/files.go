package k3s

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/durable"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/problem"
)

// files is what the driver has to know of the host to write its own.
type files struct{ network host.Network }

// Render implements [distro.Driver].
func (Driver) Render(_ context.Context, site distro.Site) (distro.Files, error) {
	cfg := site.Config
	if err := checkOtherFiles(); err != nil {
		return nil, err
	}
	if was, sound := installed(); sound && site.Founded && distro.Exists(servedFile) && was.Encrypt != cfg.Secrets.EncryptAtRest {
		return nil, &problem.Problem{
			Code: CodeEncryption, Severity: problem.Error,
			Message: "secrets.encryptAtRest cannot change once k3s has stored Secrets", Remedy: "change it back",
		}
	}
	network, err := host.ReadNetwork()
	return files{network}, err
}

// Install implements [distro.Files].
func (f files) Install(site distro.Site) error {
	s := settingsOf(site, f.network)
	if peers := site.PeerAPIs(); site.Cluster.Learner && peers != nil {
		// k3s tries only one.
		s.Server = "https://" + cmp.Or(distro.Listening(context.Background(), peers), peers[0])
	}
	own, errOwn := yaml.Marshal(s)
	content := map[string][]byte{ownDropIn: own, overrideDropIn: []byte(site.Config.K3s.Override), registriesFile: nil}
	var errRegistries error
	if s.Registries != "" {
		content[registriesFile], errRegistries = yaml.Marshal(registriesOf(site.Config.Registries))
	}
	errs := []error{errOwn, errRegistries, unpack(site), installSecrets(site), installKeys(site.Keys)}
	if site.Config.Role.Votes() {
		errs = append(errs, durable.MkdirAll(databaseDir, 0o700))
		if site.Cluster.Replicated && read(memberNameFile) == "" {
			errs = append(errs, durable.MkdirAll(etcdDir, 0o700), durable.WriteFile(memberNameFile, memberName(site), 0o600))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	for path, data := range content {
		if len(data) == 0 {
			errs = append(errs, durable.Remove(path))
		} else {
			errs = append(errs, durable.WriteFile(path, data, 0o600))
		}
	}
	return errors.Join(errs...)
}

// Damaged implements [distro.Driver]. k3s rewrites its own files at each start.
func (Driver) Damaged(site distro.Site, member bool) (damaged []string, err error) {
	if site.Config.Role.Votes() {
		if err := checkData(site.Cluster.Replicated, member && !site.Cluster.Learner); err != nil {
			return nil, err
		}
		if member && storedToken() == "" {
			return nil, tokenLost()
		}
	}
	if have := tokenIn(tokenFile); have == "" || have != storedToken() {
		damaged = append(damaged, tokenFile)
	}
	for path, want := range map[string]string{
		keptPassword: storedPassword(), passwordFile: storedPassword(), overrideDropIn: strings.TrimSpace(string(site.Config.K3s.Override)),
	} {
		if have := read(path); have != want || have == "" && path != overrideDropIn {
			damaged = append(damaged, path)
		}
	}
	// Without its drop-in, k3s would come up as another node.
	if s, sound := installed(); !sound {
		damaged = append(damaged, ownDropIn)
	} else if s.Registries != "" && read(registriesFile) == "" {
		damaged = append(damaged, registriesFile)
	}
	if !isUnpacked(site) {
		damaged = append(damaged, receiptOf(site))
	}
	slices.Sort(damaged)
	return damaged, checkOtherFiles()
}

func installed() (s settings, sound bool) {
	err := yaml.Unmarshal([]byte(read(ownDropIn)), &s)
	return s, err == nil && s.TokenFile == tokenFile
}

// checkOtherFiles keeps k3s from running on other data, or as another node, than the driver knows of.
func checkOtherFiles() error {
	for path, values := range readConfigs(mainConfig) {
		for _, key := range slices.Sorted(maps.Keys(values)) {
			if fix, owned := config.KeyForK3s(key); owned && path != ownDropIn {
				return &problem.Problem{
					Code: CodeConfigConflict, Severity: problem.Error,
					Message: path + " sets " + key + ", which kubetend has to control", Remedy: fix,
				}
			}
		}
	}
	return nil
}

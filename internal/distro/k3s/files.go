package k3s

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
)

// files implements [distro.Files]. For k3s, their content is computed only at install time.
type files struct{}

// Validate implements [distro.Driver].
func (Driver) Validate(context.Context, distro.Node) error { return checkOtherFiles() }

// Render implements [distro.Driver].
func (Driver) Render(_ context.Context, node distro.Node) (distro.Files, error) {
	cfg := node.Config
	if was, sound := installed(); sound && node.Founded && host.Exists(servedFile) && was.Encrypt != cfg.Secrets.EncryptAtRest {
		return nil, &problem.Problem{
			Code: CodeEncryption, Severity: problem.Error,
			Message: "secrets.encryptAtRest cannot change once k3s has stored Secrets", Remedy: "change it back",
		}
	}
	if !cfg.Role.Votes() && node.Founded && node.Keys == nil && agentLockedOut() {
		return nil, distro.CredentialsLost(kubeletClient.cert(), errors.New("it has no valid copy"))
	}
	return files{}, nil
}

// Install implements [distro.Files].
func (files) Install(node distro.Node) error {
	s := settingsOf(node)
	if peers := node.PeerAPIs(); node.Cluster.Learner && peers != nil {
		// k3s tries only one.
		s.Server = "https://" + cmp.Or(distro.Listening(context.Background(), peers), peers[0])
	}
	own, errOwn := yaml.Marshal(s)
	content := map[string][]byte{ownDropIn: own, overrideDropIn: []byte(node.Config.K3s.Override), registriesFile: nil}
	var errRegistries error
	if s.Registries != "" {
		content[registriesFile], errRegistries = yaml.Marshal(registriesOf(node.Config.Registries))
	}
	errs := []error{errOwn, errRegistries, unpack(node), installSecrets(node), installKeys(node.Keys)}
	if node.Config.Role.Votes() {
		errs = append(errs, durable.MkdirAll(databaseDir, 0o700))
		if node.Renew {
			errs = append(errs, removeLeaves())
		}
		if node.Cluster.Replicated && read(memberNameFile) == "" {
			errs = append(errs, durable.MkdirAll(etcdDir, 0o700), durable.WriteFile(memberNameFile, memberName(node), 0o600))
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

// CheckData implements [distro.Driver].
func (Driver) CheckData(node distro.Node, member bool) error {
	if !node.Config.Role.Votes() {
		return nil
	}
	return checkData(node.Cluster.Replicated, member && !node.Cluster.Learner)
}

// Damaged implements [distro.Driver]. k3s rewrites its own files at each start.
func (d Driver) Damaged(node distro.Node, member bool) (damaged []string, err error) {
	if err := d.CheckData(node, member); err != nil {
		return nil, err
	}
	if node.Config.Role.Votes() {
		if member && storedToken() == "" {
			return nil, tokenLost()
		}
		// Before its first start, k3s has made none of them.
		if host.Exists(servedFile) {
			damaged = damagedCertificates()
		}
	} else if agentLockedOut() {
		damaged = agentCredentials()
	}
	if have := tokenIn(tokenFile); have == "" || have != storedToken() {
		damaged = append(damaged, tokenFile)
	}
	for path, want := range map[string]string{
		keptPassword: storedPassword(), passwordFile: storedPassword(), overrideDropIn: strings.TrimSpace(string(node.Config.K3s.Override)),
	} {
		if have := read(path); have != want || have == "" && path != overrideDropIn {
			damaged = append(damaged, path)
		}
	}
	// Without its drop-in, k3s would come up as another node.
	if s, sound := installed(); !sound || s.FlannelInterface != "" && s.FlannelInterface != linkOf(node, s.FlannelInterface) {
		damaged = append(damaged, ownDropIn)
	} else if s.Registries != "" && read(registriesFile) == "" {
		damaged = append(damaged, registriesFile)
	}
	if !isUnpacked(node) {
		damaged = append(damaged, receiptOf(node))
	}
	slices.Sort(damaged)
	return damaged, checkOtherFiles()
}

// linkOf returns the link with the node's address, or else fallback.
func linkOf(node distro.Node, fallback string) string {
	network, _ := host.ReadNetwork() // On error, the fallback is used.
	holder, _ := network.Holder(node.Addresses[0])
	return cmp.Or(holder.Link, fallback)
}

func installed() (s settings, sound bool) {
	err := yaml.Unmarshal([]byte(read(ownDropIn)), &s)
	return s, err == nil && s.TokenFile == tokenFile
}

// checkOtherFiles refuses config files that would make k3s use other data, or another identity, than
// the driver expects.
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

// Recognize implements [distro.Recognizer]. A release moves the token's file, which the drop-in names.
func (Driver) Recognize() (distro.Identity, bool) {
	s, sound := installed()
	votes := s.Port != 0
	return distro.Identity{
		Name: s.NodeName, Votes: votes, Addresses: distro.Addresses(s.NodeIP), Port: s.Port, Replicated: votes && s.Datastore == "", Servers: proxy.Peers(),
	}, sound
}

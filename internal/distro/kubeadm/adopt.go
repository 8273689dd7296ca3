package kubeadm

import (
	"context"
	"crypto/tls"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/service"
)

const kubeletFlagsFile = kubeletDir + "/kubeadm-flags.env"

// kubeletEnvFiles lists the environment files that kubeadm's unit reads, on Debian and on Red Hat.
func kubeletEnvFiles() []string {
	return []string{kubeletFlagsFile, "/etc/default/kubelet", "/etc/sysconfig/kubelet"}
}

// Adopt implements [distro.Adopter]. The manifests stay as they are until a setting or the version changes.
func (Driver) Adopt(ctx context.Context, node distro.Node, api *kube.Connection, aside string) error {
	paths := []string{kubeletConfig, kubeletConf, kubeletFlagsFile, apiServerPair.cert(), apiServerPair.key()}
	for _, pod := range podsOf(node) {
		paths = append(paths, pod.manifest())
	}
	originals := readTree(paths...)
	errs := []error{durable.MkdirAll(aside, 0o700), originals.keepCopies()}
	for path, data := range originals {
		if kept := filepath.Join(aside, path); !host.Exists(kept) {
			errs = append(errs, durable.WriteFile(kept, data, 0o600))
		}
	}
	// kubelet replaces a damaged serving certificate once it is gone. A later repair would rewrite all files.
	if err := errors.Join(append(errs, distro.SetAside(damagedKubeletServer(), aside))...); err != nil || !node.Config.Role.Votes() {
		return err
	}
	if err := addCredentials(ctx, node); err != nil {
		return err
	}
	return notePublished(ctx, node, api)
}

// addCredentials adds the name that tokens expect to the API server's certificate, which the server
// reloads without a restart. It also adds the encryption key for Secrets.
func addCredentials(ctx context.Context, node distro.Node) error {
	live := readLive()
	roots, err := live.rootsOfTrust(true)
	if err != nil {
		return err
	}
	files, err := runPhases(ctx, roots, phase{"certs apiserver", node})
	if err := errors.Join(err, live.deriveEncryption()); err != nil {
		return err
	}
	return errors.Join(install(encryptionFile, live[encryptionFile]),
		install(apiServerPair.key(), files[apiServerPair.key()]), install(apiServerPair.cert(), files[apiServerPair.cert()]))
}

// Disown implements [distro.Adopter]. kubeadm ignores what Adopt added, but an interruption may have
// left a new key with the old certificate.
func (Driver) Disown(aside string) error {
	live, kept := readLive(), keyPair(filepath.Join(aside, string(apiServerPair)))
	old := readTree(kept.cert(), kept.key())
	if _, err := tls.X509KeyPair(live[apiServerPair.cert()], live[apiServerPair.key()]); err == nil || len(old) < 2 {
		return nil
	}
	return errors.Join(install(apiServerPair.key(), old[kept.key()]), install(apiServerPair.cert(), old[kept.cert()]))
}

// Release implements [distro.Adopter].
func (Driver) Release(node distro.Node) (service.Stock, []string, error) {
	// --bootstrap-kubeconfig is for a later 'kubeadm join'.
	files := []string{"--config=" + kubeletConfig, "--kubeconfig=" + kubeletConf, "--bootstrap-kubeconfig=" + kubernetesDir + "/bootstrap-kubelet.conf"}
	stock := service.Stock{
		Name: kubelet, Unit: "kubelet.service", Path: node.Programs.Kubelet, Args: files,
		// Flags that the unit itself sets are from before the adoption, so the node's win.
		Words: strings.Join(files, " ") + " $KUBELET_EXTRA_ARGS $KUBELET_KUBEADM_ARGS", EnvFiles: kubeletEnvFiles(),
	}
	var words []string
	for _, a := range slices.DeleteFunc(kubeletArgs(node), func(a arg) bool { return a.Name == "node-labels" }) {
		word := "--" + a.Name + "=" + a.Value
		if stock.Args = append(stock.Args, word); strings.ContainsAny(word, " \t\n\"'\\") {
			word = strconv.Quote(word)
		}
		words = append(words, word)
	}
	return stock, []string{kubeletConfig}, errors.Join(retireExtraFlags(),
		service.WriteEnvFile(kubeletFlagsFile, []string{"KUBELET_KUBEADM_ARGS=" + strings.Join(words, " ")}, 0o600))
}

// retireExtraFlags clears the extra flags that the adoption copied into the config. A flag that has
// since been removed from the config may be one that this kubelet refuses.
func retireExtraFlags() (err error) {
	const override = "\n# 'kubetend release' has put the node's flags in " + kubeletFlagsFile + ".\n" + extraFlags + "=\n"
	for path, data := range readTree(kubeletEnvFiles()...) {
		if len(flagsIn(data, extraFlags)) == 0 {
			continue
		}
		info, errStat := os.Stat(path)
		if errStat != nil {
			return errStat
		}
		err = errors.Join(err, durable.WriteFile(path, append(data, override...), info.Mode().Perm()))
	}
	return err
}

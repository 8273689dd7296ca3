package duty

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubetend/kubetend/internal/addon"
	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/eve/overlay"
)

const (
	// adminCopy is read by EVE's other agents, and userCopy is handed out by Edge View.
	adminCopy = "/run/.kube/k3s/k3s.yaml"
	userCopy  = "/run/.kube/k3s/user.yaml"
	serverCA  = "/var/lib/rancher/k3s/server/tls/server-ca.crt"
)

func (d *Duties) kubeconfigChecks() []upkeep.Check {
	admin := d.copyCheck("eve-kubeconfig", adminCopy, false, d.ready)
	admin.Every = often
	return []upkeep.Check{admin, d.copyCheck("eve-user-kubeconfig", userCopy, true, func() bool {
		return d.ready() && slices.ContainsFunc(d.node.Addons(), func(s addon.Status) bool { return s.Name == overlay.DebugUser && s.State == addon.Ready })
	})}
}

// copyCheck writes a kubeconfig only once its credentials work, as EVE's agents assume that they do
// if the file exists.
func (d *Duties) copyCheck(name, path string, debugUser bool, works func() bool) upkeep.Check {
	return upkeep.Check{
		Name: name,
		Detect: func(ctx context.Context) error {
			if !works() {
				return nil
			}
			want, err := d.kubeconfig(ctx, debugUser)
			if err != nil || durable.Holds(path, want, 0o600) {
				return err
			}
			return due(path + " is missing or outdated")
		},
		Repair: func(ctx context.Context) (string, error) {
			d.copying.Lock()
			defer d.copying.Unlock()
			want, err := d.kubeconfig(ctx, debugUser)
			if err != nil {
				return "", err
			}
			return "wrote it", durable.WriteFile(path, want, 0o600)
		},
	}
}

// kubeconfig uses the loopback address, as the agents keep their clients when the node's address changes.
func (d *Duties) kubeconfig(ctx context.Context, debugUser bool) ([]byte, error) {
	return d.node.Kubeconfig(ctx, fmt.Sprint("https://127.0.0.1:", d.node.State().Node.Config.API.Port), debugUser)
}

func (d *Duties) access(ctx context.Context) (*rest.Config, error) {
	kubeconfig, err := d.kubeconfig(ctx, false)
	if err != nil {
		return nil, err
	}
	return clientcmd.RESTConfigFromKubeConfig(kubeconfig)
}

// Retire removes kubeconfigs of a CA that the node no longer uses. It cannot be a check, because the
// CA changes during an operation, and repairs wait for operations.
func (d *Duties) Retire() (err error) {
	// While a copy is being made, no operation runs, so the CA cannot be changing.
	if !d.copying.TryLock() {
		return nil
	}
	defer d.copying.Unlock()
	current, _ := os.ReadFile(serverCA) // An unreadable CA matches no kubeconfig.
	for _, path := range []string{adminCopy, userCopy} {
		data, errRead := os.ReadFile(path)
		if errRead != nil {
			continue
		}
		if k, errParse := pki.ParseKubeconfig(data); errParse != nil || !bytes.Equal(bytes.TrimSpace(k.Cluster.CertificateAuthorityData), bytes.TrimSpace(current)) {
			err = errors.Join(err, durable.Remove(path))
		}
	}
	return err
}

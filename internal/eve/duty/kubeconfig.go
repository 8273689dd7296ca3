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

// copyCheck waits until the credentials work, as the agents take the file for a sign of that.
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

// kubeconfig names the loopback address, as the agents keep their clients when the node moves.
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

// Retire removes the kubeconfigs of a CA that the node has given up. It is no
// check, as that happens within an operation, which holds repairs back.
func (d *Duties) Retire() (err error) {
	// No operation runs beside a copy.
	if !d.copying.TryLock() {
		return nil
	}
	defer d.copying.Unlock()
	current, _ := os.ReadFile(serverCA) // One that cannot be read vouches for nothing.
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

//go:build lab && e2e && vm

package e2e

import (
	"strconv"
	"testing"
)

const kubeletUnit = `[Service]
ExecStart=/usr/local/bin/kubelet
Restart=always
RestartSec=10

[Install]
WantedBy=multi-user.target
`

// kubeletOverride starts kubelet with the files that kubeadm writes for it, and outlasts an upgrade.
const kubeletOverride = `[Service]
Environment=HTTP_PROXY=http://127.0.0.1:3128 NO_PROXY=*
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/opt/v1.33.4/kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \
  --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
`

const extraFlag = "--event-burst=77"

const systemdCgroups = `containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.options.SystemdCgroup = true
`

func TestVMAdoption(t *testing.T) {
	story(t, startVM(t).Lab,
		chapter{"a stock node is only looked at", stockUnderSystemd},
		chapter{"adopt holds kubelet's unit", func(h host) {
			h.adopt(h.processes())
			h.Run("systemctl", "start", "kubelet")
			h.equal("kubelet's unit", h.unit("kubelet"), "enabled inactive")
		}},
		chapter{"its settings outlast an upgrade", upgradeAdopted},
		chapter{"release starts the unit", func(h host) {
			h.release("v1.34.3", "kubelet")
			h.equal("the only kubelet", h.sh("pgrep -x kubelet"), h.sh("systemctl show kubelet -P MainPID"))
			h.equal("its version", h.sh("/proc/$(pgrep -x kubelet)/exe --version"), "Kubernetes v1.34.3")
			h.equal("its extra flag", h.sh("pgrep -ax kubelet | grep -oe "+extraFlag), extraFlag)
			h.want(h.Run("pgrep", "-ax", "kubelet"), 0, "--bootstrap-kubeconfig")
		}},
		chapter{"a released node boots by itself", func(h host) {
			h.reboot()
			h.awaitWeb()
			h.equal("kubelet's unit", h.unit("kubelet"), "enabled active")
			h.equal("kubetend's unit", h.unit("kubetend"), "disabled inactive")
		}},
		chapter{"an adopted one boots as kubetend's", func(h host) {
			h.Must("kubetend", "adopt")
			h.reboot()
			h.awaitReady()
			h.awaitWeb()
			h.equal("the only kubelet", h.sh("pgrep -x kubelet"), strconv.Itoa(h.status().pid("kubelet")))
		}},
		chapter{"reset disables kubelet's unit", func(h host) {
			h.Must("kubetend", "reset", "--yes")
			h.equal("kubelet's unit", h.unit("kubelet"), "disabled inactive")
			h.empty("the pods' processes", h.processes())
		}},
	)
}

func stockUnderSystemd(h host) {
	h.asStock("v1.33.4")
	h.WriteFile("/etc/systemd/system/kubelet.service", kubeletUnit, 0o644)
	h.WriteFile("/etc/systemd/system/kubelet.service.d/override.conf", kubeletOverride, 0o644)
	h.WriteFile("/etc/default/kubelet", "KUBELET_EXTRA_ARGS="+extraFlag+"\n", 0o644)
	h.WriteFile("/etc/modules-load.d/stock.conf", "br_netfilter\n", 0o644)
	h.WriteFile("/etc/sysctl.d/stock.conf", "net.ipv4.ip_forward = 1\n", 0o644)
	h.want(h.Input(systemdCgroups, "tee", "-a", "/etc/containerd/config.toml"), 0)
	h.sh(`sed -i '/^cgroupDriver/s/cgroupfs/systemd/' /etc/stock/kubeadm.yaml
		systemctl daemon-reload; systemctl enable kubelet
		systemctl restart systemd-modules-load systemd-sysctl containerd`)
	stockInit(h)
	h.want(h.Run("kubetend", "adopt", "--dry-run"), 0, "event-burst", "kubelet runs with a proxy")
}

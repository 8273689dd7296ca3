package problem

// Area is the part of the product that a code belongs to.
type Area string

const (
	areaPreflight  Area = "Preflight checks"
	areaDaemon     Area = "The daemon"
	areaConfig     Area = "Configuration"
	areaHost       Area = "The host"
	areaRuntime    Area = "The runtime"
	areaBundle     Area = "Bundles and downloads"
	areaKubernetes Area = "Kubernetes"
	areaCluster    Area = "Clusters"
	areaUpgrade    Area = "Upgrades"
	areaBackup     Area = "Backups"
	areaAddon      Area = "Add-ons"
	areaRepair     Area = "Repairs"
	areaEVE        Area = "EVE"
)

// Explanation is what holds for every problem of one code. A problem's own
// message and remedy are more exact.
type Explanation struct {
	Code    Code   `json:"code"`
	Area    Area   `json:"area"`
	Meaning string `json:"meaning"`
	Remedy  string `json:"remedy"`
}

// Explanations has a line for each code that kubetend can report. The codes are
// spelled out because the packages that declare them import this one; a test
// keeps the two in step.
func Explanations() []Explanation {
	return []Explanation{
		{"root", areaPreflight, "kubetend is not running as root.", "Run it with `sudo`."},
		{"kernel", areaPreflight, "The kernel is older than 5.4.", "Boot a newer one; one before 4.18 cannot be used."},
		{"cgroups", areaPreflight, "A cgroup controller that kubelet needs is missing.", "Enable the one that the message names, and reboot."},
		{"cpu", areaPreflight, "A control plane has fewer than 2 CPUs.", "Give it more, or add `cpu` to `preflight.waive`."},
		{"memory", areaPreflight, "The host has less than 1700 MiB for a control plane, or 400 MiB for a worker.", "Give it more, or add `memory` to `preflight.waive`."},
		{"disk", areaPreflight, "Less than 1 GiB is free for kubetend, kubelet, containerd or etcd.", "Make room on the file system that the message names."},
		{"swap", areaPreflight, "Swap is on, and kubelet is set to allow it.", "Leave it, or turn it off with `swapoff -a`."},
		{"overlayfs", areaPreflight, "The kernel has no overlayfs.", "Install the `overlay` module for the running kernel."},
		{"programs", areaPreflight, "`mount`, `umount` or `losetup` is missing.", "Install util-linux."},
		{"libc", areaPreflight, "The host lacks the loader of the GNU C library, which the official kubelet needs.", "On Alpine, install gcompat."},
		{"clock", areaPreflight, "The host's date is before 2026.", "Set the clock, and keep it set with NTP."},
		{"node-name", areaPreflight, "The host name gives no Node name, or is `localhost`.", "Set `name` in the config."},
		{"address", areaPreflight, "No address can be chosen, or the host has lost the node's.", "Give the host its address, or set `network.address`."},
		{"forwarding", areaPreflight, "IP forwarding is off, or the kernel lacks IPv6 for an IPv6 pod network.", "Turn on what the message names, and stop whatever turns it off."},
		{"bridge-netfilter", areaPreflight, "Bridged packets bypass the packet filter.", "Load `br_netfilter`, and leave its sysctls on."},
		{"packet-filter", areaPreflight, "The kernel's packet filter cannot be used.", "Install the nf_tables modules for the running kernel."},
		{"firewall", areaPreflight, "firewalld or ufw may drop the traffic of pods or of other nodes.", "Allow the pod network with the commands in the remedy."},
		{"selinux", areaPreflight, "SELinux is enforcing, and nothing labels the node's programs and data.", "Label them, or make SELinux permissive."},
		{"network-manager", areaPreflight, "NetworkManager may take over the pod network's links.", "Have it leave them alone, as the remedy shows."},
		{"network-overlap", areaPreflight, "An address or route of the host overlaps the pod or Service network.", "Choose other `network.podCIDRs` or `network.serviceCIDRs` before the first boot, or move the host's network."},
		{"service-route", areaPreflight, "The host has no route for the Service network.", "Add a default route, or one for that network."},
		{"resolver", areaPreflight, "The host has no name server that pods can reach.", "Set `host.dns.servers` to one that is not a loopback address."},
		{"ports", areaPreflight, "A port that a component needs is taken.", "Stop the process that the message names."},
		{"other-kubelet", areaPreflight, "A kubelet or k3s that is not kubetend's runs, or its unit is enabled.", "Stop it, and disable its unit."},
		{"static-pods", areaPreflight, "A joining host has static pods of your own.", "Move their manifests away unless they should run in the new cluster."},
		{"control-plane-manifests", areaPreflight, "A joining host has the manifests of an earlier control plane.", "Remove them, or waive the check to have them moved aside."},
		{"version", areaPreflight, "The minor version of Kubernetes is newer than those tested.", "Upgrade kubetend if you can."},
		{"addons", areaPreflight, "The host lacks something that an add-on from the catalogue needs.", "Provide what the message names, or take the add-on out."},
		{"runtime", areaPreflight, "The container runtime cannot be used.", "Start it, or correct `runtime.endpoint`."},
		{"images", areaPreflight, "A required image is neither present nor can be pulled.", "Let the node reach the registry, or run `kubetend up --bundle FILE`."},

		{"daemon-down", areaDaemon, "The daemon is not running, or does not answer.", "Run `kubetend up`, after ending a daemon that hangs."},
		{"service-failed", areaDaemon, "The service did not start, or has not opened its socket.", "Read `journalctl -u kubetend`, or run `kubetend run` to see why."},
		{"service-masked", areaDaemon, "The systemd unit is masked.", "Run `systemctl unmask kubetend`."},
		{"shutting-down", areaDaemon, "The daemon shut down before the request had ended.", "Ask again when it is back."},
		{"superseded", areaDaemon, "A later stop or reset has overruled the request.", "See `kubetend status`, and ask again if it is still wanted."},
		{"step-failed", areaDaemon, "A step of an operation, or its undo, has failed.", "See `kubetend logs` for what led to it."},
		{"internal-error", areaDaemon, "kubetend has run into a bug of its own, and has given up only that piece of work.", "Report it, with the output of `kubetend support-bundle`."},
		{"hook-failed", areaDaemon, "A hook failed, ran out of time or could not be started.", "Correct or remove the hook, or raise `hooks.timeout`."},
		{"monitoring-unavailable", areaDaemon, "The metrics and health endpoints cannot be served at their address.", "Free the port, or change `monitoring.listen`; kubetend keeps trying."},
		{"state-damaged", areaDaemon, "The node's state file is not valid.", "Put it back from a backup; the cluster's own files are untouched."},
		{"state-too-new", areaDaemon, "A newer kubetend wrote the node's state file.", "Run that kubetend."},
		{"state-unreadable", areaDaemon, "The daemon cannot open the node's state.", "Check the disk that holds `/var/lib/kubetend`."},
		{"aside-in-use", areaDaemon, "An operation that is under way may still need what was set aside.", "Wait for the operation to end, and delete it then."},

		{"config-invalid", areaConfig, "The config or its token has faults.", "Correct it; `kubetend validate` checks it."},
		{"config-missing", areaConfig, "The config file is gone, and the last good config is in force.", "Put it back, or install another with `kubetend apply -f`."},
		{"config-refused", areaConfig, "The config asks for what this node cannot do, such as changing a fixed key.", "Change it back, or provide what the message asks for."},
		{"config-rejected", areaConfig, "The config was tried and undone, and the last good one is in force.", "Correct it, or try it again with `kubetend apply`."},
		{"config-overruled", areaConfig, "The cluster or a command has put other values in force than the config's.", "Make the config agree, or leave those keys out."},
		{"config-kept", areaConfig, "The files no longer have a key that protects something or holds for the whole cluster, so its last value stays in force.", "Put the key back. To end it, give it a value such as `false`, `[]` or `null`."},
		{"config-ignored", areaConfig, "A worker's config has keys that only a control plane can set for the cluster.", "Apply those keys on a control plane."},
		{"metadata-not-granted", areaConfig, "The config has labels or taints that a worker may not give itself.", "Run the commands in the evidence as an administrator."},

		{"foreign-node", areaHost, "The host has a cluster that kubetend did not make.", "Take it over with `kubetend adopt`, or remove it with the tool that made it."},
		{"cannot-adopt", areaHost, "The node has something that kubetend could not keep as it is.", "Change what the message names with the distribution's own tools."},
		{"stock-restarted", areaHost, "Something other than systemd starts kubelet or k3s again.", "Take it out of that supervisor, and adopt the node again."},
		{"cannot-release", areaHost, "The node would not go on working without kubetend.", "Do as the remedy says, and release it again."},
		{"storage-awaited", areaHost, "A mount or path in `host.waitFor` is not there.", "Provide it, or take it out of `host.waitFor`."},
		{"host-module", areaHost, "A kernel module cannot be loaded.", "Install it for the running kernel, or take it out of `host.modules`."},
		{"host-sysctl", areaHost, "A sysctl cannot be set.", "Make `/proc/sys` writable, or correct `host.sysctls`."},
		{"host-mounts", areaHost, "The host's mounts cannot be made shared.", "Run kubetend with `CAP_SYS_ADMIN` and outside a chroot."},
		{"host-name", areaHost, "The host name cannot be set.", "Correct `host.hostname`."},
		{"host-interface", areaHost, "An interface or the proxy's anchor cannot be set up.", "Correct `host.interface` or `proxy.anchor`."},
		{"host-dns", areaHost, "The host's name servers cannot be set.", "Make `/etc/resolv.conf` writable, or take `host.dns` out."},
		{"still-mounted", areaHost, "A mount is in the way, and was left alone.", "Unmount it yourself, and try again."},
		{"port-held", areaHost, "Another process holds a port that a child needs.", "Stop that process, and disable whatever starts it."},
		{"process-stuck", areaHost, "A process still runs after SIGKILL.", "Look in `dmesg` for a failing disk or a hung mount, and reboot if need be."},
		{"cni-config-shadowed", areaHost, "Another CNI config sorts before kubetend's, so pods get its network.", "Move it out of `/etc/cni/net.d`, or set `network.cni` to `none`."},
		{"cni-folders", areaHost, "The host's runtime looks for CNI plugins in a folder where kubetend cannot put links.", "Set its `bin_dir` to `/opt/cni/bin`."},
		{"node-on-other-subnet", areaHost, "Pods here cannot reach those of nodes on other subnets.", "Route their pod networks yourself, or make the cluster with an overlay network."},

		{"runtime-unreachable", areaRuntime, "No runtime answers at the endpoint.", "Start or restart it, or correct `runtime.endpoint`."},
		{"runtime-unsupported", areaRuntime, "The runtime is neither CRI-O nor a working containerd 1.6 or later. From Kubernetes 1.38 on, containerd has to be 2.0 or later.", "Install one of those, or correct `runtime.endpoint`."},
		{"runtime-ambiguous", areaRuntime, "The host runs both containerd and CRI-O.", "Choose one with `runtime.endpoint`."},
		{"runtime-cri-disabled", areaRuntime, "The runtime does not serve CRI.", "Remove `cri` from `disabled_plugins` in containerd's config, and restart it."},
		{"runtime-not-installed", areaRuntime, "The runtime that kubetend is to start is not installed.", "Install it, or remove `runtime.start` and run `kubetend up`."},
		{"runtime-settings-unapplied", areaRuntime, "Some settings in the config do not reach the runtime.", "Make them in the runtime's own config, as the remedy says."},
		{"runtime-outdated", areaRuntime, "The containerd, runc or CNI plugins that kubetend has installed are not the current ones.", "Wait for their replacement, or bring the bundle that the remedy names."},
		{"runtime-replacement-failed", areaRuntime, "A newer runtime did not work, so the old one is back.", "Remove the cause, and run `kubetend apply`."},
		{"host-runtime-outdated", areaRuntime, "The host's own containerd or runc has lost support, or is too old for this Kubernetes.", "Upgrade the host's packages."},
		{"registry-credentials-conflict", areaRuntime, "`registries` gives two logins for one host.", "Use the same one wherever that host is named."},
		{"image-import-failed", areaRuntime, "A bundle's images cannot be loaded into the runtime.", "Check that its disk has room, or make the bundle again."},
		{"image-pull-failed", areaRuntime, "An image cannot be pulled.", "Check the network, `registries` and `proxy`, or bring it in a bundle."},
		{"image-loader-missing", areaRuntime, "CRI-O needs skopeo or podman to load a bundle's images.", "Install one of them."},

		{"download-failed", areaBundle, "A file cannot be downloaded, or has the wrong digest.", "Check the version, the network, `proxy` and `artifacts`, or use a bundle."},
		{"bundle-missing", areaBundle, "The bundle's file does not exist.", "Correct the path, or mount the medium that holds it."},
		{"bundle-invalid", areaBundle, "The file is damaged, or is not a bundle.", "Copy it again, or make a new one with `kubetend bundle create`."},
		{"bundle-too-new", areaBundle, "A newer kubetend made the bundle.", "Use that kubetend, or make the bundle with this one."},
		{"bundle-mismatch", areaBundle, "The bundle has another distribution, version, architecture or digest than the node needs.", "Make one that fits, or correct the config."},
		{"bundle-incomplete", areaBundle, "A bundle cannot be made, as files or images are not to be had.", "Provide those in the evidence, or give mirrors and credentials with `-f`."},

		{"component-unhealthy", areaKubernetes, "A component does not pass its health check.", "Read the evidence, and `kubetend logs NAME`."},
		{"component-crashing", areaKubernetes, "A component exits each time it is started.", "Remove the cause that its last lines, in the evidence, show."},
		{"kubeadm-failed", areaKubernetes, "A kubeadm command has failed.", "If the evidence names a setting, correct that in the config."},
		{"ca-damaged", areaKubernetes, "A CA or key of the cluster is damaged along with kubetend's copy, or cannot issue a valid certificate.", "Check the clock, or put the files back from a backup."},
		{"stale-kubeconfig", areaKubernetes, "A kubeconfig holds no credentials of this cluster.", "kubetend replaces it by itself; `kubetend up` does so at once."},
		{"credentials-lost", areaKubernetes, "A worker's certificate or CA is missing, damaged or expired.", "Run `kubetend up --join TOKEN`."},
		{"datastore-missing", areaKubernetes, "The datastore's files are gone, and starting would found an empty cluster.", "Mount them or put them back, or run `kubetend backup restore`."},
		{"encryption-key-damaged", areaKubernetes, "The key of the stored Secrets is missing or damaged, and so is kubetend's copy.", "Put its file back from a backup."},
		{"secrets-in-clear", areaKubernetes, "Secrets are encrypted now, and files from before that still have them in clear.", "Delete the backups and the set-aside data that the evidence names. etcd drops its own log files in time."},
		{"server-name", areaKubernetes, "The API server's certificate does not cover the address that was asked for.", "Add the address to `api.extraSANs`, or use one that the evidence lists."},
		{"k3s-token-lost", areaKubernetes, "The token that opens k3s's datastore is gone.", "Put it back, or run `kubetend backup restore`."},
		{"k3s-token-fixed", areaKubernetes, "`k3s.token` cannot change while the cluster has other servers.", "Change it back."},
		{"k3s-encryption-fixed", areaKubernetes, "`secrets.encryptAtRest` cannot change once k3s has stored Secrets.", "Change it back."},
		{"k3s-config-conflict", areaKubernetes, "A config file of k3s sets a key that kubetend has to control.", "Remove the key, and use the one of kubetend's that the remedy names."},

		{"cluster-unreachable", areaCluster, "No API server of the cluster answers, or none knows the token yet.", "Check that a control plane is up, and that this host can reach its port."},
		{"wrong-ca", areaCluster, "The server does not have the CA that the token pins.", "Check the endpoint, and use a token of that cluster."},
		{"wrong-cluster", areaCluster, "The token is for a cluster that does not fit this node or that server.", "Use the right token or distribution, or run `kubetend leave` first."},
		{"token-expired", areaCluster, "The token has expired, by this host's clock.", "Check the clock, or make a new one with `kubetend token create`."},
		{"token-rejected", areaCluster, "The cluster does not take the token: it is revoked, expired or used to found it.", "Make a new one with `kubetend token create`."},
		{"token-role", areaCluster, "The token cannot make a node of the config's role.", "Make one with `kubetend token create --role control-plane`, or change `role`."},
		{"name-taken", areaCluster, "The cluster has a node of this name already.", "Set another `name`, or take that node out first."},
		{"join-failed", areaCluster, "The join has been given up.", "Remove the cause that is listed with it, and run `kubetend up`."},
		{"version-skew", areaCluster, "The nodes' Kubernetes versions would be, or are, too far apart.", "Join at the cluster's version; upgrade control planes first, and roll workers back first."},
		{"not-a-member", areaCluster, "This host is not a node of a cluster yet.", "Run `kubetend up`."},
		{"not-a-control-plane", areaCluster, "The command needs a control plane's rights or data.", "Run it on one."},
		{"member-alive", areaCluster, "The node to be removed is alive.", "Run `kubetend leave` on it, or switch it off first."},
		{"no-such-member", areaCluster, "The cluster has no node of that name, and has not removed one.", "Check the name with `kubetend member list`."},
		{"role-change", areaCluster, "The token would give this node another role than it had.", "Use a token for its old role, or agree to the change with `kubetend up --join TOKEN --yes`."},
		{"role-fixed", areaCluster, "A node cannot change its role while it is a member.", "Run `kubetend leave`, and join again with the token for the new role."},
		{"member-removed", areaCluster, "This node has been removed or replaced, and has stopped serving.", "Join it again with `kubetend up --join TOKEN`, or run `kubetend leave`."},
		{"epoch-superseded", areaCluster, "The cluster has gone on without this node, which has stopped serving.", "Join it again with `kubetend up --join TOKEN`, or run `kubetend leave`."},
		{"cluster-split", areaCluster, "Two recoveries have made two clusters out of one. One side has stopped serving, and keeps its data.", "On each node of the side that has stopped, run `kubetend up --join TOKEN` with a token of the other."},
		{"recovery-under-way", areaCluster, "A restore or a recovery of the quorum is running, on this node or on another.", "Wait for it to end, and ask again if there is still a need."},
		{"turn-held", areaCluster, "Another node holds the disruption lock.", "Let it finish; if it is gone for good, run `kubetend member remove NAME`."},
		{"drain-blocked", areaCluster, "Pods cannot be evicted from the node.", "Make room for them elsewhere, or relax their disruption budget."},
		{"two-voters", areaCluster, "The cluster has two voters, and stops if either fails.", "Join a third, which can be a small host with `role: tie-breaker`."},
		{"voter-down", areaCluster, "A voting member of the datastore is down.", "Bring it back; if it is gone for good, run `kubetend member remove NAME`."},
		{"quorum-lost", areaCluster, "Too few voters are up for the datastore to work.", "Bring them back; if they are gone for good, run `kubetend recover-quorum` on one survivor."},
		{"would-break-quorum", areaCluster, "Without this member the cluster would have no quorum.", "Bring back or remove the voters that are down, or join another first."},
		{"has-quorum", areaCluster, "The cluster has a quorum, so nothing needs recovering.", "Take out a member that is gone with `kubetend member remove NAME`."},
		{"cluster-record-unreadable", areaCluster, "The cluster's record is damaged, or from a newer kubetend.", "Install the kubetend of the other nodes, or delete the damaged ConfigMap as the remedy says."},
		{"cluster-duty-failed", areaCluster, "Background work for the cluster, such as keeping the pods' routes, has failed.", "Remove the cause; kubetend keeps trying."},

		{"upgrade-path", areaUpgrade, "The version cannot be reached from this node's.", "Give a `--bundle` for each release that the message names, or go back with `kubetend rollback`."},
		{"upgrade-unhealthy", areaUpgrade, "The node or its cluster is not healthy enough to upgrade.", "Cure what `kubetend status` shows first."},
		{"upgrade-settings", areaUpgrade, "A flag or the Corefile would not work on the new version.", "Correct what the message names, and run the upgrade again."},
		{"kubernetes-end-of-life", areaUpgrade, "The node's minor version of Kubernetes gets no more security fixes.", "Run the `kubetend upgrade` that the remedy names."},
		{"upgrade-preparing", areaUpgrade, "The upgrade waits for other nodes to fetch what they need, or to make their backups.", "Wait, or see `kubetend status` on those nodes."},
		{"upgrade-waiting", areaUpgrade, "The upgrade waits for other nodes or for the maintenance window.", "Wait, or upgrade the nodes that the message names."},
		{"upgrade-put-off", areaUpgrade, "A stage of the upgrade could not begin after all.", "Wait; it is taken up again by itself."},
		{"upgrade-halted", areaUpgrade, "The upgrade has been given up on another node, so this one holds back.", "Remove the cause there, and run `kubetend upgrade VERSION` there."},
		{"upgrade-failed", areaUpgrade, "The upgrade has failed.", "Remove the cause that is listed with it, and run `kubetend upgrade VERSION` again."},
		{"nothing-to-roll-back", areaUpgrade, "The node has no upgrade to take back, or no backup from before it.", "To go back to earlier data, use `kubetend backup restore`."},

		{"backup-failed", areaBackup, "A scheduled backup has failed.", "Remove the cause; `kubetend backup create` tries one at once."},
		{"backup-overdue", areaBackup, "A scheduled backup is long due.", "Get the node ready; `kubetend backup create` shows what is in the way."},
		{"backup-not-copied", areaBackup, "A backup could not be copied to the bucket.", "Check `backup.s3` and the way to its server; kubetend keeps trying."},
		{"backup-damaged", areaBackup, "The file is cut short, altered, or not a backup.", "Use another; `kubetend backup list` shows them."},
		{"backup-locked", areaBackup, "The backup is encrypted, and no key was given that opens it.", "Give the file with its age private key as `--identity`."},
		{"backup-too-new", areaBackup, "A newer kubetend made the backup.", "Use that kubetend."},
		{"restore-refused", areaBackup, "The backup is sound, but does not fit this node's role, cluster, distribution or bundle.", "Follow the remedy, or restore it on an empty host."},

		{"addon-failed", areaAddon, "An add-on has failed.", "Remove the cause; `kubetend apply` tries again at once."},
		{"addon-conflict", areaAddon, "The control planes disagree on an add-on, so it is frozen.", "Give each the same config and files for it."},
		{"addon-unlisted", areaAddon, "An add-on is no longer in the config, and is left running.", "List it again; with `state: absent` it is uninstalled."},

		{"check-failed", areaRepair, "An upkeep check could not look, or could not record a repair.", "Remove the cause; the check runs again by itself."},
		{"repair-budget-spent", areaRepair, "A repair has been tried as often as it may, and the fault is still there or back.", "Find the cause with `kubetend events`; `kubetend up` allows more repairs at once."},
		{"maintenance", areaRepair, "All repairs are held back.", "Run `kubetend maintenance off` when the work is done."},
		{"files-damaged", areaRepair, "A manifest, kubeconfig, certificate or key of the node is gone or cannot be used.", "Wait for the repair. A worker may need `kubetend up --join`."},
		{"cgroup-driver", areaRepair, "The host's runtime leaves cgroups to systemd, which does not run.", "Set it to cgroupfs, and restart it."},
		{"host-changed", areaRepair, "The runtime's cgroup driver or the host's resolver is not what kubelet was given.", "None, unless repairs are off."},
		{"own-routes-missing", areaRepair, "The host has no route for Services, or a lone node's address is on no link.", "None, unless repairs are off."},
		{"pod-network-rules-lost", areaRepair, "The pod network's NAT rules have been flushed.", "If it recurs, keep the firewall from flushing tables that are not its own."},
		{"pod-traffic-dropped", areaRepair, "A forward chain of the host's firewall drops the pods' packets.", "Wait for the repair, or accept the pod network in that chain yourself."},
		{"certificates-due", areaRepair, "A certificate has expired, or soon will.", "Wait for the repair, or run `kubetend certs renew`."},
		{"ca-expiring", areaRepair, "A CA ends within a year, and nothing renews it.", "Move the workloads to a new cluster before then."},
		{"clock-behind", areaRepair, "The clock is earlier than a time that the node has seen, so no certificate is issued.", "Set the clock. If the noted time was false, run `kubetend clock forget`."},
		{"datastore-damaged", areaRepair, "The node's copy of the cluster's data cannot be trusted.", "With three voters, wait. With two, run `kubetend recover-quorum` on the other. Alone, restore a backup."},
		{"datastore-full", areaRepair, "etcd has reached its quota, and refuses writes.", "If the repair frees too little, find what fills it."},
		{"component-hung", areaRepair, "A child is stopped by a signal, or gives no answer.", "If it recurs, read `kubetend logs` for that child."},
		{"component-crashed", areaRepair, "A container of the control plane that had been working has ended.", "None, unless it recurs: then read the evidence."},
		{"component-backing-off", areaRepair, "kubelet waits to restart a control plane's container.", "None, unless repairs are off."},
		{"images-gone", areaRepair, "An image that the node needs has been deleted.", "If the repair fails, let the node reach its registry or bundle."},
		{"image-damaged", areaRepair, "Files of an unpacked image are gone or cut short.", "If the repair fails, delete the image and pull it again."},
		{"disk-full", areaRepair, "Less than 64 MiB is free for the node's data.", "Make room on the file system that the message names."},
		{"network-policy-unenforced", areaRepair, "The cluster has NetworkPolicies, and the built-in pod network ignores them.", "Use a pod network that enforces them."},

		{"eve-volume", areaEVE, "The state volume cannot be mounted, or not yet.", "Check that EVE has unsealed its vault."},
		{"eve-topic-awaited", areaEVE, "The first boot waits for the device's name.", "Check that the device is onboarded."},
		{"eve-topic-broken", areaEVE, "A record cannot be read, so its last good one is in force.", "Read the log of the agent that publishes it."},
		{"eve-version-refused", areaEVE, "The override of k3s's version was refused, or has failed.", "Set another on the controller, or none."},
		{"eve-override-refused", areaEVE, "The controller's keys for k3s cannot be used, so the last good ones are in force.", "Correct them on the controller."},
		{"eve-invitation-awaited", areaEVE, "The bootstrap node has no invitation that this node can open.", "Run `kubetend status` on that node."},
		{"eve-duty", areaEVE, "One of the host's duties is due.", "If it lasts, `kubetend events` shows why."},
		{"eve-failed", areaEVE, "Following EVE, or reporting to it, has failed.", "Remove the cause; kubetend keeps trying."},
	}
}

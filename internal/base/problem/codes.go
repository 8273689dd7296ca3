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

// Explanation is the general description of a problem code. The message and
// remedy of an individual problem are more specific.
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
		{"kernel", areaPreflight, "The kernel is older than 5.4.", "Boot a newer kernel. A node cannot start on a kernel older than 4.18."},
		{"cgroups", areaPreflight, "A cgroup controller that kubelet needs is missing.", "Enable the controller that the message names, and reboot."},
		{"cpu", areaPreflight, "A control plane has fewer than 2 CPUs.", "Give the host more CPUs, or add `cpu` to `preflight.waive`."},
		{"memory", areaPreflight, "The host has less than 1700 MiB for a control plane, or 400 MiB for a worker.", "Give the host more memory, or add `memory` to `preflight.waive`."},
		{"disk", areaPreflight, "Less than 1 GiB is free for kubetend, kubelet, containerd or etcd.", "Make room on the file system that the message names."},
		{"noexec", areaPreflight, "A folder for the node's programs is on a file system that is mounted noexec.", "Give that folder a mount of its own that allows programs. The message has the commands."},
		{"swap", areaPreflight, "Swap is on, and kubelet is set to allow it.", "No action is needed. To turn swap off, run `swapoff -a`."},
		{"overlayfs", areaPreflight, "The kernel has no overlayfs.", "Install the `overlay` module for the running kernel."},
		{"programs", areaPreflight, "`mount`, `umount` or `losetup` is missing.", "Install util-linux."},
		{"libc", areaPreflight, "The host lacks the loader of the GNU C library, which the official kubelet needs.", "On Alpine, install gcompat."},
		{"clock", areaPreflight, "The host's date is before 2026.", "Set the clock, and keep it set with NTP."},
		{"node-name", areaPreflight, "The host name cannot be turned into a Node name, or is `localhost`.", "Set `name` in the config."},
		{"address", areaPreflight, "kubetend cannot choose an address for the node, or the host has lost the node's address.", "Put the address back on the host, or set `network.address`."},
		{"forwarding", areaPreflight, "IP forwarding is off, or the kernel lacks IPv6 for an IPv6 pod network.", "Turn on the setting that the message names, and stop any program that turns it off."},
		{"bridge-netfilter", areaPreflight, "Bridged packets bypass the packet filter.", "Load `br_netfilter`, and leave its sysctls on."},
		{"packet-filter", areaPreflight, "The kernel's packet filter cannot be used.", "Install the nf_tables modules for the running kernel."},
		{"firewall", areaPreflight, "firewalld or ufw may drop the traffic of pods or of other nodes.", "Allow that traffic with the commands that `kubetend doctor` prints."},
		{"selinux", areaPreflight, "SELinux is enforcing, and the node's programs and data have no SELinux labels.", "Label the files as `kubetend doctor` shows, or make SELinux permissive."},
		{"network-manager", areaPreflight, "NetworkManager may take over the pod network's interfaces.", "Tell NetworkManager to ignore those interfaces, as `kubetend doctor` shows."},
		{"network-overlap", areaPreflight, "An address or route of the host overlaps the pod or Service network.", "Choose other `network.podCIDRs` or `network.serviceCIDRs` before the first boot, or move the host's network."},
		{"service-route", areaPreflight, "The host has no route for the Service network.", "Add a default route, or a route for the Service network."},
		{"resolver", areaPreflight, "The host has no name server that pods can reach.", "Set `host.dns.servers` to a name server that is not on a loopback address."},
		{"ports", areaPreflight, "A port that a component needs is taken.", "Stop the process that the message names."},
		{"other-kubelet", areaPreflight, "A kubelet or k3s that kubetend does not manage is running, or its systemd unit is enabled.", "Stop that process, and disable its unit."},
		{"static-pods", areaPreflight, "A joining host has static pods of your own.", "Move their manifests away unless they should run in the new cluster."},
		{"control-plane-manifests", areaPreflight, "A joining host has the manifests of an earlier control plane.", "Remove the manifests, or add `control-plane-manifests` to `preflight.waive` to have kubetend move them aside."},
		{"version", areaPreflight, "The minor version of Kubernetes is newer than those tested.", "Upgrade kubetend if you can."},
		{"addons", areaPreflight, "The host lacks something that an add-on from the catalogue needs.", "Provide what the message names, or remove the add-on from the config."},
		{"runtime", areaPreflight, "The container runtime cannot be used.", "Start the runtime, or correct `runtime.endpoint`."},
		{"images", areaPreflight, "A required image is not on the node, and cannot be pulled.", "Let the node reach the registry, or run `kubetend up --bundle FILE`."},

		{"daemon-down", areaDaemon, "The daemon is not running, or does not answer.", "Run `kubetend up`. If the daemon is hung, kill it first."},
		{"service-failed", areaDaemon, "The service did not start, or has not opened its socket.", "Read `journalctl -u kubetend`, or run `kubetend run` to see why."},
		{"service-masked", areaDaemon, "The systemd unit is masked.", "Run `systemctl unmask kubetend`."},
		{"shutting-down", areaDaemon, "The daemon shut down before it had finished the request.", "Run the command again when the daemon is back."},
		{"superseded", areaDaemon, "A later stop, reset or config has replaced this request.", "Check `kubetend status`, and run the command again if you still need it."},
		{"step-failed", areaDaemon, "A step of an operation has failed, or could not be undone.", "Run `kubetend logs` to find the cause."},
		{"internal-error", areaDaemon, "kubetend has hit a bug of its own. It has abandoned the affected task, and continues with the rest.", "Report the bug, and attach the archive from `kubetend support-bundle`."},
		{"hook-failed", areaDaemon, "A hook failed, ran out of time or could not be started.", "Correct or remove the hook, or raise `hooks.timeout`."},
		{"monitoring-unavailable", areaDaemon, "The daemon cannot listen on the address of the metrics and health endpoints.", "Free the port, or change `monitoring.listen`; kubetend keeps trying."},
		{"state-damaged", areaDaemon, "The node's state file is not valid.", "Restore the file from a backup of the host. The cluster's own files are untouched."},
		{"state-too-new", areaDaemon, "A newer kubetend wrote the node's state file.", "Install the newer kubetend again."},
		{"state-unreadable", areaDaemon, "The daemon cannot open the node's state.", "Check the disk that holds `/var/lib/kubetend`."},
		{"aside-in-use", areaDaemon, "A running operation may still need the set-aside data that you asked to delete.", "Wait for the operation to end, then run `kubetend aside delete` again."},

		{"config-invalid", areaConfig, "The config, or the join token in it, has errors.", "Correct the config, and check it with `kubetend validate`."},
		{"config-missing", areaConfig, "The config file is gone, so the node uses its last good config.", "Put the file back, or install another with `kubetend apply -f FILE`."},
		{"config-refused", areaConfig, "The config asks for something that this node cannot do, such as changing a key that is fixed after the first boot.", "Revert the change, or provide what the message asks for."},
		{"config-rejected", areaConfig, "The new config did not work, so kubetend went back to the last good config.", "Correct the config, or retry it with `kubetend apply`."},
		{"config-overruled", areaConfig, "The cluster's settings or a command override some values in this node's config.", "Change the config to match, or remove those keys from it."},
		{"config-kept", areaConfig, "A protective or cluster-wide key was removed from the config files, so the node keeps the key's last value.", "Put the key back. To turn the setting off, give the key a value such as `false`, `[]` or `null`."},
		{"config-ignored", areaConfig, "A worker's config has keys that only a control plane can set for the cluster.", "Apply those keys on a control plane."},
		{"metadata-not-granted", areaConfig, "The config has labels or taints that a worker may not give itself.", "As a cluster administrator, run the commands that `kubetend status` shows."},

		{"foreign-node", areaHost, "The host already has a Kubernetes node that kubetend does not manage.", "Take it over with `kubetend adopt`, or remove it with the tool that made it."},
		{"cannot-adopt", areaHost, "The node has a feature or setting that kubetend cannot take over unchanged.", "Use kubeadm or k3s to change what the message names, then run `kubetend adopt` again."},
		{"stock-restarted", areaHost, "A supervisor other than systemd restarts kubelet or k3s after kubetend stops it.", "Remove kubelet or k3s from that supervisor, then run `kubetend adopt` again."},
		{"cannot-release", areaHost, "The node would stop working without kubetend.", "Make the change that the command suggests, then run `kubetend release` again."},
		{"storage-awaited", areaHost, "The node is waiting for a mount or path that is listed in `host.waitFor`.", "Provide the mount or path, or remove it from `host.waitFor`."},
		{"host-module", areaHost, "A kernel module cannot be loaded.", "Install it for the running kernel, or take it out of `host.modules`."},
		{"host-sysctl", areaHost, "A sysctl cannot be set.", "Make `/proc/sys` writable, or correct `host.sysctls`."},
		{"host-mounts", areaHost, "The host's mounts cannot be made shared.", "Run kubetend with `CAP_SYS_ADMIN` and outside a chroot."},
		{"host-name", areaHost, "The host name cannot be set.", "Correct `host.hostname`."},
		{"host-interface", areaHost, "A network interface or the `proxy.anchor` address cannot be set up.", "Correct `host.interface` or `proxy.anchor`."},
		{"host-dns", areaHost, "The host's name servers cannot be set.", "Make `/etc/resolv.conf` writable, or remove `host.dns` from the config."},
		{"still-mounted", areaHost, "A folder that kubetend has to remove still contains a mount, which kubetend did not touch.", "Unmount it yourself, and run the command again."},
		{"port-held", areaHost, "Another process holds a port that one of kubetend's child processes needs.", "Stop that process, and disable whatever starts it."},
		{"process-stuck", areaHost, "A process still runs after SIGKILL.", "Look in `dmesg` for a failing disk or a hung mount, and reboot if need be."},
		{"cni-config-shadowed", areaHost, "Another CNI config file sorts before kubetend's, so pods join that other network.", "Move the other file out of `/etc/cni/net.d`, or set `network.cni` to `none`."},
		{"cni-folders", areaHost, "The host's runtime looks for CNI plugins in a folder where kubetend cannot put links.", "Set `bin_dir` in the runtime's config to `/opt/cni/bin`."},
		{"node-on-other-subnet", areaHost, "Pods on this node cannot reach pods on nodes in other subnets.", "Add routes for those nodes' pod networks yourself, or create the cluster with an overlay network."},

		{"runtime-unreachable", areaRuntime, "No runtime answers at the endpoint.", "Start or restart the runtime, or correct `runtime.endpoint`."},
		{"runtime-unsupported", areaRuntime, "The runtime is neither CRI-O nor a working containerd 1.6 or later. From Kubernetes 1.38 on, containerd has to be 2.0 or later.", "Install a supported runtime, or correct `runtime.endpoint`."},
		{"runtime-ambiguous", areaRuntime, "The host runs both containerd and CRI-O.", "Choose one with `runtime.endpoint`."},
		{"runtime-cri-disabled", areaRuntime, "The runtime does not serve CRI.", "Remove `cri` from `disabled_plugins` in containerd's config, and restart it."},
		{"runtime-not-installed", areaRuntime, "The runtime that kubetend is to start is not installed.", "Install it, or remove `runtime.start` and run `kubetend up`."},
		{"runtime-settings-unapplied", areaRuntime, "kubetend cannot pass some of the config's settings to this container runtime.", "Put those settings in the runtime's own config, as `kubetend status` shows."},
		{"runtime-outdated", areaRuntime, "The containerd, runc or CNI plugins that kubetend installed are out of date.", "Wait for kubetend to replace them. In an air gap, bring the bundle that `kubetend status` names."},
		{"runtime-replacement-failed", areaRuntime, "A newer container runtime did not work, so kubetend went back to the old one.", "Fix the cause, and run `kubetend apply`."},
		{"host-runtime-outdated", areaRuntime, "The host's own containerd or runc is no longer supported, or is too old for this Kubernetes version.", "Upgrade the host's packages."},
		{"registry-credentials-conflict", areaRuntime, "`registries` gives two logins for one host.", "Use the same login wherever `registries` names that host."},
		{"image-import-failed", areaRuntime, "A bundle's images cannot be loaded into the runtime.", "Check that the runtime's disk has room, or create the bundle again."},
		{"image-pull-failed", areaRuntime, "An image cannot be pulled.", "Check the network, `registries` and `proxy`, or bring the image in a bundle."},
		{"image-loader-missing", areaRuntime, "CRI-O needs skopeo or podman to load a bundle's images.", "Install skopeo or podman."},

		{"download-failed", areaBundle, "A file cannot be downloaded, or has the wrong digest.", "Check the version, the network, `proxy` and `artifacts`, or use a bundle."},
		{"bundle-missing", areaBundle, "The bundle's file does not exist.", "Correct the path, or mount the medium that holds it."},
		{"bundle-invalid", areaBundle, "The file is damaged, or is not a bundle.", "Copy it again, or make a new one with `kubetend bundle create`."},
		{"bundle-too-new", areaBundle, "A newer kubetend made the bundle.", "Install the newer kubetend, or create the bundle again with this kubetend."},
		{"bundle-mismatch", areaBundle, "The bundle's distribution, version, architecture or digests do not match what the node needs.", "Create a matching bundle, or correct the config."},
		{"bundle-incomplete", areaBundle, "kubetend cannot create the bundle, because some files or images are unavailable.", "Provide the listed files or images, or pass a config with mirrors and credentials as `-f CONFIG`."},

		{"component-unhealthy", areaKubernetes, "A component does not pass its health check.", "Read the details in `kubetend status`, and the component's log with `kubetend logs NAME`."},
		{"component-crashing", areaKubernetes, "A component exits each time it is started.", "Find the cause in the component's last log lines, which `kubetend status` shows."},
		{"kubeadm-failed", areaKubernetes, "A kubeadm command has failed.", "If kubeadm's quoted output names a setting, correct that setting in the config."},
		{"ca-damaged", areaKubernetes, "A CA or key of the cluster is damaged and so is kubetend's copy, or the CA cannot issue a valid certificate.", "Check the clock, or put the files back from a backup."},
		{"stale-kubeconfig", areaKubernetes, "A kubeconfig's credentials do not belong to this cluster.", "Wait for kubetend to replace the file, or run `kubetend up` to replace it now."},
		{"credentials-lost", areaKubernetes, "A worker's certificate or CA is missing, damaged or expired.", "Run `kubetend up --join TOKEN`."},
		{"datastore-missing", areaKubernetes, "The datastore's files are gone. The node does not start, because that would create an empty cluster.", "Mount the disk that holds the files, put them back, or run `kubetend backup restore`."},
		{"encryption-key-damaged", areaKubernetes, "The key that encrypts Secrets is missing or damaged, and so is kubetend's copy.", "Restore the key file from a backup."},
		{"secrets-in-clear", areaKubernetes, "Secrets are now encrypted, but older files still contain them unencrypted.", "Delete the backups and set-aside data that `kubetend status` lists. etcd removes its own log files in time."},
		{"server-name", areaKubernetes, "The API server's certificate does not include the address that you asked for.", "Add the address to `api.extraSANs`, or use one of the addresses that the error lists."},
		{"webhook-failing", areaKubernetes, "An admission webhook cannot be called, so the API refuses the requests that it guards. kubetend never deletes it.", "Bring its server back, or delete its configuration with the command that the remedy shows."},
		{"pods-not-admitted", areaKubernetes, "The API refuses to create pods, also those of the cluster's own DNS.", "Correct or delete the policy, quota or webhook that the evidence names."},
		{"kubelet-refuses-pods", areaKubernetes, "kubelet is short of disk, memory or process IDs, or has not reported on a new pod for 20 seconds.", "Free what is short. Otherwise read kubelet's log."},
		{"sandbox-failing", areaKubernetes, "The runtime cannot start an empty pod with a network.", "Fix what the evidence reports. kubetend restores its own programs, images and network by itself."},
		{"service-unreachable", areaKubernetes, "A pod on this node cannot connect to the Service of the API.", "Let the pod network through the host's firewall, and check that kube-proxy runs."},
		{"dns-failing", areaKubernetes, "A pod on this node cannot resolve the name of a Service.", "Check CoreDNS's pods and log. To run a cluster without CoreDNS, turn it off in the config."},
		{"peer-pods-unreachable", areaKubernetes, "A pod on this node cannot reach pods on other nodes, although those nodes answer.", "Let the pod network through the firewalls of the hosts, and of the network between them."},
		{"k3s-token-lost", areaKubernetes, "The server token that k3s needs to read its datastore is gone.", "Put the token back, or run `kubetend backup restore`."},
		{"k3s-token-fixed", areaKubernetes, "`k3s.token` cannot change while the cluster has other servers.", "Set `k3s.token` back to its old value."},
		{"k3s-encryption-fixed", areaKubernetes, "`secrets.encryptAtRest` cannot change once k3s has stored Secrets.", "Set `secrets.encryptAtRest` back to its old value."},
		{"k3s-config-conflict", areaKubernetes, "A config file of k3s sets a key that kubetend has to control.", "Remove the key from that file, and use the kubetend key that the error names instead."},

		{"cluster-unreachable", areaCluster, "No API server of the cluster answers, or none knows the token yet.", "Check that a control plane is up, and that this host can reach its port."},
		{"wrong-ca", areaCluster, "The server's CA is not the CA in the join token.", "Check the endpoint, and use a token from the cluster that you want to join."},
		{"wrong-cluster", areaCluster, "The token does not match the server's cluster, or this node's cluster or distribution.", "Use the right token or distribution, or run `kubetend leave` first."},
		{"token-expired", areaCluster, "The token has expired, according to this host's clock.", "Check the clock, or create a new token with `kubetend token create`."},
		{"token-rejected", areaCluster, "The cluster does not accept the token. It is revoked or expired, or it is the founder token of a cluster that already exists.", "Create a new token with `kubetend token create`."},
		{"token-role", areaCluster, "The token does not allow the `role` that the config sets.", "Create a token with `kubetend token create --role control-plane`, or change `role`."},
		{"name-taken", areaCluster, "The cluster already has a node with this name.", "Set another `name`, or remove the other node from the cluster first."},
		{"join-failed", areaCluster, "kubetend has stopped trying to join the cluster.", "Fix the cause that `kubetend status` shows, and run `kubetend up`."},
		{"version-skew", areaCluster, "The nodes' Kubernetes versions would be, or are, too far apart.", "Join at the cluster's version; upgrade control planes first, and roll workers back first."},
		{"not-a-member", areaCluster, "This host is not a node of a cluster yet.", "Run `kubetend up`."},
		{"not-a-control-plane", areaCluster, "The command needs a control plane's rights or data.", "Run the command on a control plane."},
		{"member-alive", areaCluster, "The node that you asked to remove is still running.", "Run `kubetend leave` on it, or switch it off first."},
		{"no-such-member", areaCluster, "The cluster has no node with that name, and no record of having removed one.", "Check the name with `kubetend member list`."},
		{"role-change", areaCluster, "The token would change this node's role.", "Use a token for its old role, or agree to the change with `kubetend up --join TOKEN --yes`."},
		{"role-fixed", areaCluster, "A node cannot change its role while it is a member.", "Run `kubetend leave`, and join again with the token for the new role."},
		{"member-removed", areaCluster, "This node was removed from its cluster or replaced by another node, and has stopped serving.", "Join it again with `kubetend up --join TOKEN`, or run `kubetend leave`."},
		{"identity-in-use", areaCluster, "This host's disk is a copy of that of a node which is running, so this host serves nothing.", "Run `kubetend reset` on the copy, give it another name, and join it with a new token."},
		{"epoch-superseded", areaCluster, "The cluster was restored or recovered without this node, so this node has stopped serving.", "Join it again with `kubetend up --join TOKEN`, or run `kubetend leave`."},
		{"cluster-split", areaCluster, "Two separate recoveries have split the cluster in two. One side has stopped serving, and keeps its data.", "On each node of the stopped side, run `kubetend up --join TOKEN` with a token from the other side."},
		{"recovery-under-way", areaCluster, "A restore or a quorum recovery is running on this node or on another.", "Wait for it to end, then run the command again if you still need it."},
		{"turn-held", areaCluster, "Another node holds the disruption lock.", "Wait for that node to finish. If it is gone for good, run `kubetend member remove NAME`."},
		{"drain-blocked", areaCluster, "Pods cannot be evicted from the node.", "Make room for them elsewhere, or relax their disruption budget."},
		{"two-voters", areaCluster, "The datastore has two voting members, so the cluster stops if either fails.", "Join a third control plane, which can be a small host with `role: tie-breaker`."},
		{"voter-down", areaCluster, "A voting member of the datastore is down.", "Bring it back; if it is gone for good, run `kubetend member remove NAME`."},
		{"quorum-lost", areaCluster, "Too few of the datastore's voting members are up for it to work.", "Bring the members back. If they are gone for good, run `kubetend recover-quorum` on one surviving control plane."},
		{"would-break-quorum", areaCluster, "Without this member the cluster would have no quorum.", "Bring back or remove the voting members that are down, or join another control plane first."},
		{"has-quorum", areaCluster, "The cluster has a quorum, so nothing needs recovering.", "To remove a node that is gone, run `kubetend member remove NAME`."},
		{"cluster-record-unreadable", areaCluster, "The ConfigMap `kube-system/kubetend-cluster` is damaged, or a newer kubetend wrote it.", "Install the kubetend version that the other nodes run, or delete the damaged ConfigMap as `kubetend status` shows."},
		{"cluster-duty-failed", areaCluster, "A background task for the cluster has failed, such as updating the routes to other nodes' pods.", "Fix the cause; kubetend keeps trying."},

		{"upgrade-path", areaUpgrade, "The node cannot move from its current Kubernetes version to the requested one.", "Pass a `--bundle` for each release that the message names. To go back to an older version, use `kubetend rollback`."},
		{"upgrade-unhealthy", areaUpgrade, "The node or its cluster is not healthy enough to upgrade.", "First fix the problems that `kubetend status` shows."},
		{"upgrade-settings", areaUpgrade, "A flag or the Corefile would not work on the new version.", "Correct what the message names, and run the upgrade again."},
		{"kubernetes-end-of-life", areaUpgrade, "The node's minor version of Kubernetes gets no more security fixes.", "Run the `kubetend upgrade` command that `kubetend status` suggests."},
		{"upgrade-preparing", areaUpgrade, "The upgrade waits for other nodes to fetch what they need, or to make their backups.", "Wait, or see `kubetend status` on those nodes."},
		{"upgrade-waiting", areaUpgrade, "The upgrade waits for other nodes or for the maintenance window.", "Wait, or upgrade the nodes that the message names."},
		{"upgrade-put-off", areaUpgrade, "A stage of the upgrade could not start, and has been postponed.", "Wait. kubetend retries the stage automatically."},
		{"upgrade-halted", areaUpgrade, "The upgrade has failed or was rolled back on another node, so this node does not continue.", "Fix the cause on the other node, and run `kubetend upgrade VERSION` there."},
		{"upgrade-failed", areaUpgrade, "The upgrade has failed.", "Fix the cause that `kubetend status` shows, and run `kubetend upgrade VERSION` again."},
		{"nothing-to-roll-back", areaUpgrade, "The node has no upgrade to roll back, or no backup from before the upgrade.", "To go back to earlier data, use `kubetend backup restore`."},

		{"backup-failed", areaBackup, "A scheduled backup has failed.", "Fix the cause, then run `kubetend backup create` to make a backup now."},
		{"backup-overdue", areaBackup, "A scheduled backup is overdue.", "Make sure that the node is ready. Run `kubetend backup create` to see what prevents the backup."},
		{"backup-not-copied", areaBackup, "A backup could not be copied to the bucket.", "Check `backup.s3` and the connection to the S3 server. kubetend keeps trying."},
		{"backup-damaged", areaBackup, "The file is truncated, altered, or not a backup.", "Use another backup from `kubetend backup list`."},
		{"backup-locked", areaBackup, "The backup is encrypted, and you gave no key that decrypts it.", "Pass the file with the age private key as `--identity FILE`."},
		{"backup-too-new", areaBackup, "A newer kubetend made the backup.", "Use the newer kubetend."},
		{"restore-refused", areaBackup, "The backup is intact, but does not match this node's role, cluster, distribution or bundle.", "Do what the command suggests, or restore the backup on an empty host."},

		{"addon-failed", areaAddon, "An add-on has failed.", "Fix the cause that `kubetend addons list` shows, then run `kubetend apply` to retry now."},
		{"addon-conflict", areaAddon, "The control planes define an add-on differently, so kubetend does not change it.", "Give every control plane the same config and files for that add-on."},
		{"addon-unlisted", areaAddon, "An add-on is no longer in the config, and is left running.", "List the add-on in the config again. To uninstall it, list it with `state: absent`."},

		{"check-failed", areaRepair, "A periodic check could not inspect the node, or could not record a repair.", "Fix the cause. The check runs again automatically."},
		{"repair-budget-spent", areaRepair, "A repair has reached its limit of attempts, and the fault is still there or has returned.", "Find the cause with `kubetend events`. Run `kubetend up` to allow more attempts now."},
		{"maintenance", areaRepair, "The node is in maintenance mode, so kubetend makes no repairs.", "Run `kubetend maintenance off` when the work is done."},
		{"files-damaged", areaRepair, "A manifest, kubeconfig, certificate or key of the node is gone or cannot be used.", "Wait for the repair. A worker may need `kubetend up --join`."},
		{"programs-damaged", areaRepair, "A program that kubetend installed, or its copy of the bundle, is gone or has been changed.", "If the repair fails, bring a bundle of the same version before the next boot, and run `kubetend up --bundle FILE`."},
		{"stray-manifest", areaRepair, "A second file in the folder of static pods describes a pod of the control plane.", "Wait for the repair, which moves the file aside. Keep copies of manifests in another folder."},
		{"objects-missing", areaRepair, "Objects that kubetend or the distribution published have been deleted.", "Wait for the repair. To replace CoreDNS or kube-proxy on purpose, turn it off in the config."},
		{"node-deleted", areaRepair, "The Node has been deleted, although the node has not left its cluster.", "Wait for the repair. To take a node out for good, run `kubetend leave` or `kubetend member remove`."},
		{"cgroup-driver", areaRepair, "The host's runtime uses the systemd cgroup driver, but systemd is not running.", "Set the runtime's cgroup driver to cgroupfs, and restart the runtime."},
		{"host-changed", areaRepair, "The runtime's cgroup driver or the host's resolver has changed since kubelet was configured.", "Wait for the repair. If repairs are off, turn them on or undo the change on the host."},
		{"name-servers-changed", areaRepair, "The host's name servers have changed since a pod of CoreDNS was created.", "Wait for the repair, or restart CoreDNS."},
		{"sysctls-changed", areaRepair, "Forwarding, or the filtering of bridged packets, has been turned off.", "Wait for the repair. Take the setting out of `/etc/sysctl.d`, or give your value in `host.sysctls`."},
		{"kernel-limit", areaRepair, "Nine tenths of one of the kernel's limits are in use.", "End what uses it, or raise the limit in `host.sysctls`."},
		{"own-routes-missing", areaRepair, "The host has no route for Services, or a single node's address is no longer on any interface.", "Wait for the repair. If repairs are off, give the host an address and a default route."},
		{"pod-network-rules-lost", areaRepair, "A link, address, route, rule, lease or file of the pod network is gone or out of date.", "Wait for the repair. If the problem recurs, stop the firewall from flushing tables that are not its own."},
		{"service-rules-lost", areaRepair, "The host cannot reach the Service of the API, although the API answers.", "Wait for the repair, which restarts kube-proxy. Make the host's firewall leave its rules alone."},
		{"pod-traffic-dropped", areaRepair, "A forward chain of the host's firewall drops the pods' packets.", "Wait for the repair, or accept the pod network in that chain yourself."},
		{"certificates-due", areaRepair, "A certificate has expired, or soon will.", "Wait for the repair, or run `kubetend certs renew`."},
		{"ca-expiring", areaRepair, "A CA expires within a year, and kubetend cannot renew it.", "Move the workloads to a new cluster before then."},
		{"clock-behind", areaRepair, "The clock is earlier than a time that the node has recorded, so kubetend issues no certificates.", "Set the clock. If the recorded time was wrong, run `kubetend clock forget`."},
		{"datastore-damaged", areaRepair, "This node's copy of the cluster's data is damaged.", "With three or more control planes, wait. With two, run `kubetend recover-quorum` on the healthy one. With one, restore a backup."},
		{"datastore-full", areaRepair, "etcd has reached its quota, and refuses writes.", "kubetend compacts and defragments etcd, and raises the quota as far as the disk allows. Beyond that, make room on the disk or delete objects."},
		{"component-hung", areaRepair, "One of kubetend's child processes was stopped by a signal, or does not respond.", "Wait for the repair. If the problem recurs, read that process's log with `kubetend logs NAME`."},
		{"component-crashed", areaRepair, "A control plane container that had been working has exited.", "kubetend restarts it. If the problem recurs, read the container's log with `kubetend logs NAME`."},
		{"component-backing-off", areaRepair, "kubelet is delaying the restart of a control plane container.", "Wait for the repair. If repairs are off, run `kubetend restart`."},
		{"images-gone", areaRepair, "An image that the node needs has been deleted.", "If the repair fails, give the node access to the image's registry or bundle."},
		{"image-damaged", areaRepair, "Files of an unpacked image are missing or truncated.", "If the repair fails, delete the image and pull it again."},
		{"runtime-store-damaged", areaRepair, "A database of containerd is damaged, or a folder that it lists is gone.", "Wait for the repair. If the host runs containerd, stop it, move its folder away, and start it again."},
		{"disk-full", areaRepair, "Less than 64 MiB is free for the node's data.", "Make room on the file system that the message names."},
		{"disk-low", areaRepair, "A disk is close to the point at which kubelet evicts pods.", "Make room on the file system that the message names."},
		{"disk-read-only", areaRepair, "A folder that the node or its pods need cannot be written.", "Look in `dmesg` for a failing disk, check the file system, and mount it writable again."},
		{"network-policy-unenforced", areaRepair, "The cluster has NetworkPolicies, and the built-in pod network ignores them.", "Use a pod network that enforces them."},

		{"eve-volume", areaEVE, "The state volume cannot be mounted, or not yet.", "Check that EVE has unsealed its vault."},
		{"eve-topic-awaited", areaEVE, "The node's first boot is waiting for EVE to publish the device's name.", "Check that the device is onboarded."},
		{"eve-topic-broken", areaEVE, "kubetend cannot read a record that EVE has published, and uses the last good record.", "Read the log of the EVE agent that publishes the record."},
		{"eve-version-refused", areaEVE, "The k3s version that EVE's controller asks for was refused, or the upgrade to it failed.", "Set another version on the controller, or remove the override."},
		{"eve-override-refused", areaEVE, "The k3s settings from EVE's controller cannot be used, so kubetend uses the last good settings.", "Correct the settings on the controller."},
		{"eve-invitation-awaited", areaEVE, "This node cannot join yet, because EVE's bootstrap node offers no join token that it can decrypt.", "Run `kubetend status` on the bootstrap node."},
		{"eve-duty", areaEVE, "A task that kubetend does for EVE is pending, such as starting iscsid or copying CNI plugins.", "Wait. If the problem persists, `kubetend events` shows why."},
		{"eve-failed", areaEVE, "kubetend could not read EVE's state, or could not report its own status to EVE.", "Fix the cause; kubetend keeps trying."},
	}
}

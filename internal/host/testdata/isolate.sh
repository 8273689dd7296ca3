#!/bin/sh
# Runs a command as a host of its own: with private mounts, network, host name
# and processes, and with throwaway versions of the folders that kubetend writes.
set -eu
if [ $$ != 1 ]; then
	exec unshare --mount --propagation private --net --uts --pid --fork --kill-child --mount-proc /bin/sh "$0" "$@"
fi

mount -t tmpfs tmpfs /run
mkdir /run/etc /run/etc-work
mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc-work overlay /etc
rm -rf /etc/cni /etc/resolv.conf
# Modules belong to the whole machine, so modprobe must find none.
for dir in /var/lib /opt /lib/modules; do
	[ ! -d $dir ] || mount -t tmpfs tmpfs $dir
done
# So do the sysctls, except for those of the network namespace.
mount --bind /proc/sys/net /proc/sys/net
mount --rbind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
ip link set lo up
# A new network namespace may inherit these.
echo 0 >/proc/sys/net/ipv4/ip_forward
echo 0 >/proc/sys/net/ipv6/conf/all/forwarding
KUBETEND_TEST_ISOLATED=1 exec "$@"

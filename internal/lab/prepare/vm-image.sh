# Makes a Debian 12 server in the folder $1: its disk, kernel and initrd, and
# one key that both ends of its ssh connections know.
set -euo pipefail
cd "$1"

packages=(
  linux-image-cloud-amd64 systemd-sysv systemd-resolved udev dbus kmod apparmor
  openssh-server ca-certificates iproute2 nftables procps
  containerd containernetworking-plugins
)
mmdebstrap --quiet --variant=apt --include="${packages[*]}" bookworm root

ssh-keygen -q -t ed25519 -N '' -C lab -f key
install -D -m 600 key.pub root/root/.ssh/authorized_keys
install -m 600 key root/etc/ssh/lab_key
cat >root/etc/ssh/sshd_config <<EOF
HostKey /etc/ssh/lab_key
SetEnv KUBECONFIG=/etc/kubernetes/admin.conf
EOF

# It has the name and the addresses of a lab's first host.
echo n1 >root/etc/hostname
printf '127.0.0.1 localhost\n127.0.1.1 n1\n' >root/etc/hosts
ln -sf ../run/systemd/resolve/stub-resolv.conf root/etc/resolv.conf
cat >root/etc/systemd/network/10-lab.network <<EOF
[Match]
Name=en*

[Network]
Address=10.77.0.11/24
Gateway=10.77.0.1
DNS=10.77.0.1
EOF
chroot root systemctl --quiet enable systemd-networkd

# Every process inherits this. Go's runtime takes many short naps, and each waking is dear under emulation.
printf '[Manager]\nTimerSlackNSec=4ms\n' | install -D -m 644 /dev/stdin root/etc/systemd/system.conf.d/lab.conf

mkdir -p root/srv/bundles
cat >root/etc/fstab <<EOF
LABEL=root / ext4 defaults 0 0
LABEL=bundles /srv/bundles ext4 ro 0 0
EOF

cp root/boot/vmlinuz-* kernel
cp root/boot/initrd.img-* initrd
mkfs.ext4 -q -L root -d root root.img 32G
rm -r --one-file-system root

#!/usr/bin/env bash
# make-disk.sh PACKAGE FOLDER: makes the disk of a Debian 12 host, and copies out its kernel. The host has no
# network, so it comes with what the package depends on. It is made again when that changes.
set -euo pipefail
package=$1 folder=$2

host=dbus,kmod,linux-image-$(dpkg --print-architecture),man-db,qemu-guest-agent,systemd-sysv,udev
for_tests=curl,etcd-server,git,iproute2,openssl,python3
depends=$(dpkg-deb --field "$package" Depends | sed -E 's/ \([^)]*\)//g; s/ \|[^,]*//g; s/ //g')
wanted=$host,$for_tests,$depends
[[ -f $folder/packages && $(<"$folder/packages") == "$wanted" ]] && exit

echo "Making a Debian host"
rm -rf "$folder"
mkdir -p "$folder"
trap 'rm -rf --one-file-system "$folder/root"' EXIT
# shellcheck disable=SC2016
unshare --mount mmdebstrap --quiet --variant=apt --include="$wanted" \
    --essential-hook='mkdir -p "$1/etc/initramfs-tools/conf.d"' \
    --essential-hook='echo MODULES=list >"$1/etc/initramfs-tools/conf.d/modules"' \
    --customize-hook='printf "%s\n" virtio_pci virtio_blk ext4 crc32c >>"$1/etc/initramfs-tools/modules"' \
    --customize-hook='chroot "$1" update-initramfs -u' \
    --customize-hook='echo stock >"$1/etc/hostname"' \
    --customize-hook='echo "127.0.0.1 localhost stock" >"$1/etc/hosts"' \
    --customize-hook='echo "nameserver 127.0.0.1" >"$1/etc/resolv.conf"' \
    bookworm "$folder/root" http://deb.debian.org/debian
cp "$folder"/root/boot/vmlinuz-* "$folder/kernel"
cp "$folder"/root/boot/initrd.img-* "$folder/initrd"
mke2fs -q -t ext4 -d "$folder/root" "$folder/disk.img" 16G
echo "$wanted" >"$folder/packages"

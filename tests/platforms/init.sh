#!/bin/busybox sh
# shellcheck shell=sh
# The first process of a guest.
/bin/busybox --install -s /bin
export PATH=/bin LD_LIBRARY_PATH=/build
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mkdir /dev/shm /dev/pts
mount -t tmpfs shm /dev/shm
mount -t devpts pts /dev/pts
chmod 1777 /tmp
printf '\nguest: %s\n' "$(uname -rm)"
xargs /build/each.sh /build/tests/shmsync-tests </build/names && echo "guest: passed"
reboot -f

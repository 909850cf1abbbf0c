#!/bin/bash
# Boots a real node. Each stage replaces itself with the next, in more namespaces.
set -euo pipefail

# As the host's root, in a private mount namespace: shows the node's folder and programs at /mnt, since the
# node's user may not walk to where they are. Arguments: FOLDER [SOURCE TARGET]... -- COMMAND...
gather() {
  local folder=$1
  shift
  while [ "$1" != -- ]; do
    mount --no-mtab --bind --read-only "$1" "$folder/$2"
    shift 2
  done
  shift
  mount --no-mtab --rbind "$folder" /mnt
  exec "$@"
}

# As nobody, in new user and network namespaces: waits for the owner to map the ids and to open the relays.
pause() {
  echo paused
  read -r _
  exec >&2 unshare --mount --uts --ipc --cgroup --pid --fork --kill-child bash /mnt/boot.sh init "$1"
}

# As process 1. When it ends, the kernel ends every process and mount of the node.
init() {
  local name=$1 outside
  # kubelet sets sysctls such as kernel.panic whenever the kernel lets it, as it would let the host's root.
  read -r _ outside _ </proc/self/uid_map
  [ "$outside" -gt 0 ] || { echo "the node's root must not be the host's root"; exit 1; }

  /mnt/bin/busybox hostname "$name"
  /mnt/bin/busybox ip link set lo up
  mount_kernel_views
  for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
  mkdir /var/lib/kubelet /run/cdi
  mount --bind /mnt/kubelet /var/lib/kubelet
  mount --bind /mnt/cdi /run/cdi
  mount --make-rshared /

  export PATH=/mnt/bin:$PATH HOME=/run GOMAXPROCS=2
  containerd --config /mnt/containerd.toml --log-level warn &
  until [ -S /run/containerd/containerd.sock ]; do kill -0 $!; sleep 0.05; done
  ctr --namespace k8s.io images import /mnt/image.tar
  # kubelet refuses a loopback address, but leaves alone the one that a cloud provider seems to have set.
  kubelet --config /mnt/kubelet.json --kubeconfig /mnt/kubeconfig --hostname-override "$name" \
    --cloud-provider external &
  cat <&0 & # the pipe from the owner closes however the owner ends
  wait -n
}

mount_kernel_views() {
  local controllers=() each type options
  while read -r _ each type options _; do
    if [[ $type == cgroup && $options != *name=* ]]; then controllers+=("${each##*/}"); fi
  done </proc/mounts
  mount -t proc proc /proc
  mount -t sysfs sysfs /sys
  # kubelet must be able to read the cgroups. It makes none.
  if ((${#controllers[@]})); then
    mount -t tmpfs tmpfs /sys/fs/cgroup
    for each in "${controllers[@]}"; do
      mkdir "/sys/fs/cgroup/$each"
      mount -t cgroup -o "$each" cgroup "/sys/fs/cgroup/$each"
      mount -o remount,bind,ro "/sys/fs/cgroup/$each"
    done
  else
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mount -o remount,bind,ro /sys/fs/cgroup
  fi
  for each in /proc/{cpu,mem}info /sys/devices/system/{cpu,node} /sys/kernel/mm/hugepages; do
    mount --bind "/mnt/hardware$each" $each
  done
}

"$@"

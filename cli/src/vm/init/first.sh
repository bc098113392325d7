#!/busybox sh
# shellcheck shell=dash
# Makes the root: the host's files, beneath a layer in memory that takes every change.
set -e
for module in /*.ko; do
    if [ -e "$module" ]; then /busybox insmod "$module"; fi
done
/busybox mkdir /host /changes /new
/busybox mount -t 9p -o ro,trans=virtio,msize=512000,access=any,cache=loose,noxattr host /host
/busybox mount -t tmpfs changes /changes
/busybox mkdir /changes/upper /changes/work
/busybox mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work root /new
exec /busybox switch_root /new "$(/busybox cat /pollux-path)" vm-init

#!/bin/bash
# condor-root.sh DIR
# Builds a Debian 13 root with HTCondor in DIR, for sandbox.sh --root. Debian 12 has no HTCondor.
# It needs root and debootstrap, and does nothing if HTCondor is there already. MIRROR names a Debian mirror.
set -eu
[[ $# == 1 ]] || { echo "usage: $0 DIR" >&2; exit 2; }
root=$1
[[ -x $root/usr/sbin/condor_master && ! -e $root/unfinished ]] && exit 0
[[ $EUID == 0 ]] || { echo "$0: building $root needs root." >&2; exit 1; }
command -v debootstrap > /dev/null || { echo "$0: install debootstrap first." >&2; exit 1; }
if [[ -n $(ls -A "$root" 2> /dev/null) && ! -e $root/unfinished ]]; then
  echo "$0: $root holds something else. Name an empty or new folder." >&2
  exit 1
fi

mkdir -p "$root"
touch "$root/unfinished"
# The root's apt must reach packages the way this machine's does.
eval "$(apt-config shell proxy Acquire::http::Proxy)"
[[ -z ${proxy:-} ]] || export http_proxy=${http_proxy:-$proxy}
mirror=${MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | head -n 1)}
[[ -x $root/usr/bin/apt-get && ! -e $root/debootstrap ]] || debootstrap --variant=minbase trixie "$root" ${mirror:+"$mirror"}
printf '#!/bin/sh\nexit 101\n' > "$root/usr/sbin/policy-rc.d"  # so that installing starts no daemon
chmod +x "$root/usr/sbin/policy-rc.d"
export DEBIAN_FRONTEND=noninteractive
chroot "$root" dpkg --configure -a || true  # after an interrupted run; apt mends what this leaves
chroot "$root" apt-get install -f -y --no-install-recommends condor iproute2 procps
rm "$root/unfinished"

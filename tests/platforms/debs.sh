#!/usr/bin/env bash
# Usage: debs.sh FOLDER SUITE ARCHITECTURE PACKAGE...
# Unpacks packages of any Debian release into FOLDER, once, through an apt state of its own. Nothing
# is installed, so no service starts. "kernel" stands for the cloud kernel. The architecture "source"
# gives a package's upstream sources.
set -euo pipefail
folder=$(realpath -m "$1") suite=$2 architecture=$3
[[ -e $folder/unpacked ]] && exit
state=$(dirname "$folder")/apt-$suite-$architecture
mkdir -p "$state/lists/partial" "$folder"
[[ $architecture == source ]] && type=deb-src || type=deb
echo "$type [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg check-valid-until=no]" \
    "http://deb.debian.org/debian $suite main" >"$state/sources.list"
options=(-qq -o "Dir::State=$state" -o "Dir::Cache=$state" -o Dir::State::status=/dev/null
    -o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=/dev/null
    -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
    -o Acquire::Languages=none -o APT::Sandbox::User=root)

echo "dev: unpacking ${*:4} of Debian $suite for $architecture" >&2
compgen -G "$state/lists/*Release" >/dev/null || apt-get "${options[@]}" update
cd "$folder"
for package in "${@:4}"; do
    if [[ $type == deb-src ]]; then
        apt-get "${options[@]}" source --download-only "$package"
        tar --extract --strip-components 1 --file ./*.orig.tar.*
        continue
    fi
    [[ $package == kernel ]] && package=$(apt-cache "${options[@]}" show "linux-image-cloud-$architecture" |
        sed -n 's/^Depends: \([^ ]*\).*/\1/p')
    apt-get "${options[@]}" download "$package"
    dpkg-deb --extract ./*.deb .
    rm ./*.deb
done
touch unpacked

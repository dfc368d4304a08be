#!/usr/bin/env bash
# Usage: run.sh BUILD gvisor|musl|linux-5.10|aarch64 [REGEX]
# Runs the C tests whose names match, but for the sweeps, on that platform.
set -euo pipefail
cd "$(dirname "$0")/../.."
here=$PWD/tests/platforms work=$PWD/build-platforms build=$PWD/$1 platform=$2 pattern=${3:-.}

# Prints the tests to run, and reports the others as skipped.
names() {
    "$build/tests/shmsync-tests" --list | grep -v '^step_' | grep -E "$pattern" | awk -v here="$platform" '
        NR == FNR && /^[a-z]/ { applies = index($1, here); reason = substr($0, length($1) + 2) }
        NR == FNR { if (applies && /^ /) skips["^" $1 "$"] = reason; next }
        { for (skip in skips) if ($0 ~ skip) { print "SKIPPED " $0 ": " skips[skip] >"/dev/stderr"; next } }
        { print }' "$here/skips.txt" -
}

# tests_compile BUILD COMPILER [OPTION...]: CMake's own rules would need a C++ compiler, and more.
tests_compile() {
    mkdir -p "$1/tests"
    "$2" -o "$1/tests/shmsync-tests" -D_GNU_SOURCE -I. -Iinclude tests/{unit,integration,crash,support}/*.c \
        shm/*.c -L"$1" -Wl,-rpath,"$1" -lshmsync -pthread "${@:3}"
}

library_build() {
    cmake -S . -B "$1" --log-level=WARNING --no-warn-unused-cli -DSHMSYNC_WERROR=ON -DDOXYGEN= "${@:2}" >/dev/null
    cmake --build "$1" --parallel "$(nproc)" >/dev/null
}

# guest_boot PACKAGES BUILD CONSOLE QEMU [OPTION...]: $root must have the libraries and a busybox.
guest_boot() {
    mkdir -p "$root"/{dev,proc,sys,tmp,run,etc,build/tests}
    cp -L "$2"/{shmsync,shmsyncd,libshmsync.so.0} "$here/each.sh" "$root/build"
    cp "$2/tests/shmsync-tests" "$root/build/tests"
    names >"$root/build/names"
    cp "$here/init.sh" "$root/init"
    (cd "$root" && find . | cpio --quiet --create --format newc) >"$root.cpio"
    "${@:4}" -accel tcg -smp 2 -m 3G -nic none -nographic -no-reboot -kernel "$1"/boot/vmlinuz-* \
        -initrd "$root.cpio" -append "console=$3 loglevel=1 panic=-1 mitigations=off no_timer_check" </dev/null |
        sed -un 's/\r//; /^guest: /,$p' | tee "$root.log"
    grep -qx 'guest: passed' "$root.log"
}

root=$work/$platform-root
rm -rf "$root"
case $platform in
gvisor)
    "$here/debs.sh" "$work/gvisor" trixie "$(dpkg --print-architecture)" runsc
    sandbox=("$work/gvisor/usr/bin/runsc" --network=none --ignore-cgroups --root "$root" "do" --cwd "$PWD")
    ((EUID == 0)) || sandbox=("${sandbox[0]}" --rootless "${sandbox[@]:1}")
    mapfile -t tests < <(names)
    "${sandbox[@]}" "$build/shmsync" run -- "$build/shmsync" doctor | grep 'warning *kernel .*no pidfd_open'
    "${sandbox[@]}" "$here/each.sh" "$build/tests/shmsync-tests" "${tests[@]}"
    ;;
musl)
    # The kernel's headers come with no C library, and the daemon and the command stay glibc's.
    "$here/debs.sh" "$work/cjson" trixie source cjson
    mkdir -p "$work/musl/include"
    ln -sf /usr/include/{linux,asm-generic,"$(cc -print-multiarch)"/asm} "$work/musl/include"
    library_build "$work/musl" -DCMAKE_C_COMPILER=musl-gcc -DSHMSYNC_LIBRARY_ONLY=ON \
        -DCMAKE_C_FLAGS="-isystem $work/musl/include"
    install -D {/usr/include/"$(cc -print-multiarch)","$work/musl/for-tests"}/sys/queue.h # the daemon's headers use it
    tests_compile "$work/musl" musl-gcc -isystem "$work/musl/include" -I"$work/musl/for-tests" \
        -I"$work/cjson" "$work/cjson/cJSON.c"
    ln -sf "$build"/{shmsync,shmsyncd} "$work/musl"
    mapfile -t tests < <(names)
    "$here/each.sh" "$work/musl/tests/shmsync-tests" "${tests[@]}"
    ;;
linux-5.10)
    "$here/debs.sh" "$work/linux-5.10" bullseye amd64 kernel
    mkdir -p "$root/bin"
    cp /bin/{busybox,cat} "$root/bin" # the first is static
    ldd "$build"/{shmsync,shmsyncd} | grep -oE '/(usr/)?lib\S+' | sort -u | xargs cp -L --parents -t "$root"
    guest_boot "$work/linux-5.10" "$build" ttyS0 qemu-system-x86_64 -cpu max
    ;;
aarch64)
    packages=$work/linux-arm64
    "$here/debs.sh" "$packages" bookworm arm64 kernel busybox-static coreutils libuv1{,-dev} libcjson{1,-dev}
    export PKG_CONFIG_SYSROOT_DIR=$packages PKG_CONFIG_LIBDIR=$packages/usr/lib/aarch64-linux-gnu/pkgconfig
    library_build "$work/aarch64" -DCMAKE_TOOLCHAIN_FILE=cmake/aarch64.cmake
    read -ra cjson < <(pkg-config --cflags --libs libcjson)
    tests_compile "$work/aarch64" aarch64-linux-gnu-gcc "${cjson[@]}"
    mkdir -p "$root"/{bin,lib}
    cp "$packages"/bin/{busybox,cat} "$root/bin"
    cp -L /usr/aarch64-linux-gnu/lib/{ld-linux-aarch64.so.1,lib{c,m}.so.6,libresolv.so.2} \
        "$packages"/usr/lib/aarch64-linux-gnu/lib{uv,cjson}.so.1 "$root/lib"
    guest_boot "$packages" "$work/aarch64" ttyAMA0 qemu-system-aarch64 -M virt -cpu cortex-a72
    ;;
*)
    echo "dev: there is no platform '$platform'" >&2
    exit 2
    ;;
esac

#!/usr/bin/env bash
# Runs a bundle that bundle.sh made: the rows whose names contain an argument, or all.
# Exits with 77 if the machine has no GPU.
set -uo pipefail
cd "$(dirname "$0")" || exit 1

deadline=${GPU_SECONDS:-540}
[[ $deadline =~ ^[1-9][0-9]*$ ]] || { echo "GPU_SECONDS must be a number of seconds" >&2 && exit 2; }
python=${PYTHON:-python3}
work=$(mktemp -d)
row_pid=
trap '[[ -z $row_pid ]] || end_session; rm -rf "$work"' EXIT

export LD_LIBRARY_PATH=$PWD/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export CUDA_DEVICE_MAX_CONNECTIONS=32 HF_HUB_OFFLINE=1 SHMSYNC_TEST_HAS_DRIVER=1
export PYTHONPATH=$work/wheel:$PWD/packages PYTEST_DISABLE_PLUGIN_AUTOLOAD=1

# What settles the most comes first. The rest follow, and last those that spin or trap on the GPU.
first=(
    gpu_buffer_is_still_there_after_every_process_has_died
    gpu_streams_of_two_processes_take_turns gpu_stream_is_released_by_a_death
    gpu_buffer_crosses gpu_share_maps_at_its_offset bench_ test_torch_ test_cupy_arrays
    'their_device[cuda]' gpu_stream_0 gpu_graph running_work
)
spinning='^gpu_kernel|^test_cupy_kernel'
trapping='crashed|ruined'

declare -A benchmarks=(
    [bench_stream_to_stream]='stream to stream'
    [bench_host_and_stream]='the host and a stream'
    [bench_release]=SIGKILL
)
declare -A python_tests
rehearsal=

find_gpu() {
    local gpu
    echo "Kernel: $(uname -srm)"
    echo "Driver: $(head -1 /proc/driver/nvidia/version 2>/dev/null || echo no kernel module)"
    if gpu=$(timeout -k 1 60 tests/gpu-probe 2>&1); then
        echo "GPU:    $gpu"
        [[ $gpu != 'the test driver'* ]] || rehearsal="This is a rehearsal: its times mean nothing."
    elif compgen -G '/dev/nvidia[0-9]*' >/dev/null || timeout 10 nvidia-smi -L &>/dev/null; then
        echo "FAILED: there is a GPU, but the library cannot use it: ${gpu:-the probe hung or died}"
        exit 1
    else
        echo "SKIPPED, nothing was run: $gpu"
        exit 77
    fi
}

unpack_wheel() {
    "$python" -c 'import importlib.metadata as m, sys
known = [(d.name.lower(), d.version) for d in m.distributions() if d.name]
wanted = ("cupy", "numpy", "pytest", "torch", "transformers")
print("Python:", sys.version.split()[0], *sorted(f"{n}={v}" for n, v in known if n.split("-")[0] in wanted))'
    "$python" -m zipfile -e shmsync-*.whl "$work/wheel" && chmod +x "$work"/wheel/shmsync/bin/*
}

list_rows() {
    local id
    mapfile -t rows < <(tests/shmsync-gpu-tests --list)
    ((${#rows[@]})) || exit 1
    rows+=(example_gpu_ping_pong "${!benchmarks[@]}")
    while read -r id; do
        [[ $rehearsal || $id != *'[cpu]' ]] || continue # it stands in for the GPU's
        python_tests[${id#*::}]=$id
        rows+=("${id#*::}")
    done <python-tests
}

# Prints each chosen row once, in the order in which to run them.
order_rows() {
    local pattern all
    all=$(printf '%s\n' "${rows[@]}" | grep -F "$(printf '%s\n' "$@")")
    {
        for pattern in "${first[@]}"; do grep -F "$pattern" <<<"$all"; done
        grep -vE "$spinning|$trapping" <<<"$all"
        grep -vE "$trapping" <<<"$all"
        echo "$all"
    } | awk 'NF && !seen[$0]++'
}

# Sets `command`, and `limit` to the seconds that it may take.
plan() {
    case $1 in
    bench_*) limit=45 command=(tests/shmsync-gpu-bench "${benchmarks[$1]}") ;;
    example_*) limit=20 command=(./shmsync run -- examples/gpu_ping_pong) ;;
    gpu_*) limit=20 command=(tests/shmsync-gpu-tests "$1") ;;
    *) limit=45 command=("$python" -m pytest -qs --tb=short -W ignore "${python_tests[$1]}") ;;
    esac
    [[ $1 != test_torch* ]] || limit=75
    [[ $1 != test_workers_share* ]] || limit=150
}

# Ends all that the row has left. A test's processes have a group of their own, in its session.
end_session() {
    local stat fields
    for stat in /proc/[0-9]*/stat; do
        { read -r fields <"$stat"; } 2>/dev/null || continue
        read -ra fields <<<"${fields##*) }"
        [[ ${fields[3]} != "$row_pid" ]] || kill -KILL "${stat//[^0-9]/}" 2>/dev/null
    done
}

# A process that is stuck in the driver may not die, so the row is not waited for past its limit.
run_row() {
    local limit command status='' start=$SECONDS log=$work/$((++number)).log
    plan "$1"
    limit=$((limit < deadline - start ? limit : deadline - start))
    if ((limit <= 0)); then
        report 'NOT RUN' "$1" 0
        return
    fi

    mkfifo "$log.status"
    # shellcheck disable=SC2016 # the inner shell expands it
    setsid bash -c '"${@:2}"; echo $? >"$1"' - "$log.status" "${command[@]}" &>"$log" </dev/null &
    row_pid=$!
    disown
    read -r -t "$limit" status <>"$log.status"
    end_session
    row_pid=

    if [[ $status == 77 ]] || { [[ $status == 0 ]] && grep -q '^1 skipped' "$log"; }; then
        report skipped "$1" $((SECONDS - start))
        grep -im1 'skip' "$log" | sed 's/^/    /'
    elif [[ $status == 0 ]]; then
        report passed "$1" $((SECONDS - start))
        sed -n 's/^figure: /    /p; /^  .*\(median\|target\)/s/^/  /p' "$log"
    else
        report FAILED "$1${status:+, with status $status}" $((SECONDS - start))
        [[ $status ]] || echo "    it did not end in $limit s"
        tail -n 20 "$log" | cut -c 1-200 | sed 's/^/    /'
    fi
}

declare -A counts=([passed]=0 [FAILED]=0 [skipped]=0 ['NOT RUN']=0)
bad=()
report() {
    counts[$1]=$((counts[$1] + 1))
    [[ $1 == passed || $1 == skipped ]] || bad+=("${2%%,*}")
    printf '%-8s %3d s  %s\n' "$1" "$3" "$2"
}

find_gpu
list_rows
for name in "$@"; do
    [[ ${rows[*]} == *"$name"* ]] && continue
    printf 'No row has "%s" in its name. The rows are:\n' "$name" >&2
    printf '  %s\n' "${rows[@]}" >&2
    exit 2
done
unpack_wheel
[[ -z $rehearsal ]] || echo "$rehearsal"
number=0
while read -r row; do
    run_row "$row"
done < <(order_rows "$@")

echo "${counts[passed]} passed, ${counts[FAILED]} failed, ${counts[skipped]} skipped," \
    "${counts[NOT RUN]} not run, in $SECONDS s"
((${#bad[@]} == 0)) || { echo "To repeat: ./dev gpu ${bad[*]}" && exit 1; }

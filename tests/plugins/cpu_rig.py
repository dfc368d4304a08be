"""A vLLM plug-in with which the wheel for GPUs computes on a CPU, with or without shmsync.

It supplies kernels, and touches no process or queue. $CPU_RIG turns it on, and may list:

  fork      start workers by fork, which saves importing vLLM again in each
  fail      the second worker runs out of memory as it loads the model
  spin      use vLLM's own all-reduce, which spins, in place of gloo's

While the file $CPU_RIG_WEDGE exists, the second worker does not get past its attention.
"""

import os
import sys
import time


def cache_put(key, value, keys, values, slots, *_, **__):
    used = slots >= 0
    block, place = slots[used] // keys.shape[2], slots[used] % keys.shape[2]
    for new, cache in (key, keys), (value, values):
        cache[block, :, place] = new[: len(slots)][used]


def attention(
    query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **_
):
    import torch

    while os.path.exists(os.environ.get("CPU_RIG_WEDGE", "")) and torch.distributed.get_rank() == 1:
        time.sleep(1)

    starts = query_start_loc.tolist()
    for blocks, length, start, end in zip(
        block_table, seq_lens.tolist(), starts, starts[1:], strict=False
    ):
        blocks = blocks[: (length + key_cache.shape[2] - 1) // key_cache.shape[2]].long()
        keys, values = (
            cache[blocks].movedim(1, 0).flatten(1, 2)[:, :length]
            for cache in (key_cache, value_cache)
        )
        scores = query[start:end].movedim(1, 0) @ keys.mT * scale
        future = torch.arange(length) > torch.arange(length - (end - start), length)[:, None]
        output[start:end] = (scores.masked_fill(future, -torch.inf).softmax(-1) @ values).movedim(
            0, 1
        )


def fail_loading():
    import torch
    from vllm.v1.worker.cpu_worker import CPUWorker

    load = CPUWorker.load_model

    def load_or_fail(worker, *args, **kwargs):
        if torch.distributed.get_rank() == 1:
            raise MemoryError("no room for the weights")
        load(worker, *args, **kwargs)

    CPUWorker.load_model = load_or_fail


def register():
    if "CPU_RIG" not in os.environ:
        return
    import torch
    from vllm import _cpu_ops, triton_utils
    from vllm.distributed.device_communicators.cpu_communicator import CpuCommunicator
    from vllm.platforms.cpu import CpuPlatform
    from vllm.utils import cpu_resource_utils, system_utils

    options = os.environ["CPU_RIG"].split()
    configure = CpuPlatform.check_and_update_config

    def configure_without_triton(config):
        real, triton_utils.HAS_TRITON = triton_utils.HAS_TRITON, True
        configure(config)
        triton_utils.HAS_TRITON = real
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork" if "fork" in options else "spawn"

    def gelu(output, data):
        output.copy_(torch.nn.functional.gelu(data, approximate="tanh"))

    torch.ops.load_library(os.path.join(sys.prefix, "kernels.so"))
    torch.ops._C.gelu_new = gelu
    torch.ops._C.init_cpu_memory_env = lambda _: None
    _cpu_ops.cpu_attn_get_scheduler_metadata = lambda **_: None
    _cpu_ops.cpu_attn_reshape_and_cache = cache_put
    _cpu_ops.cpu_attention_with_kv_cache = attention
    CpuPlatform.check_and_update_config = staticmethod(configure_without_triton)
    CpuPlatform.uses_standalone_cpu_model_runner = staticmethod(lambda: True)
    system_utils.cuda_is_in_bad_fork = lambda: False
    cpu_resource_utils.get_worker_memory_nodes = lambda _: [0]  # not one for each worker
    if "fail" in options:
        fail_loading()
    if "spin" not in options:
        CpuCommunicator._all_group_ranks_share_shm_group_name = lambda _: False

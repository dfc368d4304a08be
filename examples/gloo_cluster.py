"""torch.distributed across hosts, with no master address to agree on, and with one fate.

On each host:

    shmsync run --etcd URL --cluster job -- python gloo_cluster.py --world 2 --address THIS_HOSTS_IP
"""

import argparse

import torch
import torch.distributed as dist

import shmsync


def main(world: int, address: str) -> None:
    # If any rank dies, each wait of the others fails, and names it.
    with shmsync.attach("gloo", label="rank", vital=True) as space:
        barrier = space.barrier("all", world, cluster=True)
        rank = barrier.wait()

        served: list[dist.TCPStore] = []

        def serve() -> tuple[str, int]:
            served.append(dist.TCPStore(address, 0, is_master=True, wait_for_workers=False))
            return address, served[0].port

        host, port = space.once("store", cluster=True).call(serve)  # in one rank of them all
        dist.init_process_group(
            "gloo", store=dist.TCPStore(host, port), rank=rank, world_size=world
        )

        total = torch.tensor(rank + 1)
        with space.doing("all-reduce 1"):
            dist.all_reduce(total)
        print(f"rank {rank} of {world}: the sum is {total.item()}", flush=True)
        dist.destroy_process_group()
        barrier.wait()  # the first vital member to leave ends the job everywhere


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--world", type=int, required=True)
    parser.add_argument("--address", required=True, help="where the other hosts reach this one")
    main(**vars(parser.parse_args()))

"""Trains a small accelerated network in two processes, under `DistributedDataParallel`.

Each process takes half of every batch. The first then trains the plain PyTorch model on the whole
batches, to compare. Both run on this machine, and talk over its loopback interface.
"""

import copy
import os
import sys
import tempfile

import torch
import torch.distributed as dist
from torch import nn

import primlib as pl
from primlib.torch import accelerate

PROCESSES, STEPS, BATCH, CLASSES = 2, 30, 32, 4


def make_model() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.GroupNorm(4, 16),
        nn.Tanh(),
        nn.Flatten(),
        nn.Linear(16 * 8 * 8, CLASSES),
    )


def train(model: nn.Module, rank: int = 0, processes: int = 1) -> list[float]:
    """Learns which pair of rows is the brightest, from this process's share of each batch."""
    optimiser = torch.optim.SGD(model.parameters(), lr=0.02)
    generator, losses = torch.Generator().manual_seed(1), []
    for _ in range(STEPS):
        images = torch.randn(BATCH, 1, 8, 8, generator=generator)[rank::processes]
        labels = images.reshape(len(images), CLASSES, -1).sum(2).argmax(1)
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


def work(rank: int, processes: int, meeting_place: str) -> None:
    dist.init_process_group("gloo", meeting_place, rank=rank, world_size=processes)
    plain = make_model()
    model = accelerate(copy.deepcopy(plain))
    losses = train(nn.parallel.DistributedDataParallel(model), rank, processes)
    if rank == 0:
        train(plain)
        pairs = zip(model.parameters(), plain.parameters(), strict=True)
        print(f"first losses: {sum(losses[:5]) / 5:.3f}")
        print(f"last losses: {sum(losses[-5:]) / 5:.3f}")
        print(f"largest difference: {max((a - b).abs().max().item() for a, b in pairs):.1e}")
    dist.barrier()
    dist.destroy_process_group()


def main() -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    os.environ["OMP_NUM_THREADS"] = str(max(pl.get_num_threads() // PROCESSES, 1))
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(work, (PROCESSES, f"file://{folder}/store"), PROCESSES)


if __name__ == "__main__":
    main()

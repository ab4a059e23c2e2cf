"""Scores a table that lies in chunks on a Dask cluster, with a two-layer network.

The weights are packed once, and sent to each worker beside their primitives. With no argument it
starts two workers on this machine; or give it the address of a scheduler.
"""

import argparse
import contextlib
import itertools
from collections.abc import Iterator

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import primlib as pl
from primlib import Arg

WIDTHS = (64, 256, 10)
# The last chunk is shorter than the rest.
ROWS, CHUNK_ROWS = 10_000, 1536

Layer = tuple[pl.Primitive, dict[Arg, pl.Memory]]


def random_parameters() -> list[tuple[np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(0)
    return [
        (rng.normal(0, inputs**-0.5, (inputs, outputs)), rng.normal(size=outputs))
        for inputs, outputs in itertools.pairwise(WIDTHS)
    ]


def make_layer(weights: np.ndarray, bias: np.ndarray, has_relu: bool) -> Layer:
    """A primitive for any number of rows, and its packed parameters."""
    op = pl.Matmul(
        pl.MemoryDesc((pl.RUNTIME_DIM, len(weights)), "f32"),
        pl.MemoryDesc(weights.shape, "f32", "any"),
        pl.MemoryDesc(bias.shape, "f32"),
    )
    pd = pl.PrimitiveDesc(op, pl.Engine("cpu"), pl.Attr([pl.post.eltwise("relu")] * has_relu))
    packed = {Arg.WEIGHTS: pd.pack(Arg.WEIGHTS, weights), Arg.BIAS: pd.pack(Arg.BIAS, bias)}
    return pl.Primitive(pd), packed


class Network:
    """It pickles as any object does, and many threads may call it at once."""

    def __init__(self, parameters: list[tuple[np.ndarray, np.ndarray]]) -> None:
        *hidden, last = parameters
        self.layers = [make_layer(*each, has_relu=True) for each in hidden]
        self.layers.append(make_layer(*last, has_relu=False))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        rows = np.ascontiguousarray(rows, np.float32)
        for primitive, packed in self.layers:
            result = np.empty((len(rows), primitive.pd.dst_desc.dims[1]), np.float32)
            args = {Arg.SRC: rows, Arg.DST: result, **packed}
            primitive.execute(pl.Stream(primitive.pd.engine), args)
            rows = result
        return rows


def score(client: Client, network: Network, table: da.Array) -> np.ndarray:
    shared = client.scatter(network, broadcast=True, hash=False)
    chunks = table.chunks[0], WIDTHS[-1:]
    meta = np.empty((0, 0), np.float32)
    return da.map_blocks(Network.__call__, shared, table, chunks=chunks, meta=meta).compute()


@contextlib.contextmanager
def local_scheduler() -> Iterator[str]:
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        yield cluster.scheduler_address


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scheduler", nargs="?", help="such as tcp://HOST:8786")
    given = parser.parse_args().scheduler
    parameters = random_parameters()
    table = da.random.default_rng(0).normal(size=(ROWS, WIDTHS[0]), chunks=(CHUNK_ROWS, -1))
    scheduler = contextlib.nullcontext(given) if given else local_scheduler()
    with scheduler as address, Client(address) as client:
        scores, rows = score(client, Network(parameters), table), table.compute()
        print("workers:", *client.run(lambda: pl.Engine("cpu").isa).values())
    (w1, b1), (w2, b2) = parameters
    print("rows:", len(scores))
    print(f"largest error: {np.abs(scores - (np.maximum(rows @ w1 + b1, 0) @ w2 + b2)).max():.1e}")


if __name__ == "__main__":
    main()

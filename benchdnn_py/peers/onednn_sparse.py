"""oneDNN's matmul with a sparse factor, whose memory has three buffers."""

import ctypes

from benchdnn_py.peers import dnnl_api as dnnl
from benchdnn_py.race.job import Entry, Job, lookup, require
from primlib import Arg


class _SparseMemory(dnnl.Memory):
    def __init__(self, job: Job) -> None:
        op, s32 = job.op, dnnl.DATA_TYPES["s32"]
        values, rows, columns = (job.array(arg) for arg in (op.factors[0], *op.pattern))
        dtype = lookup(dnnl.DATA_TYPES, job.descs[op.factors[0]].dtype)
        is_csr = op.encoding == "csr"
        form = 2, dnnl.sizes(op.shape), dtype, ctypes.c_int64(len(values)), *[s32] * (1 + is_csr)
        name = f"memory_desc_create_with_{op.encoding}_encoding"
        self.desc = dnnl.create("memory_desc", name, *form)
        self._arrays = (values, columns, rows) if is_csr else (values, rows, columns)
        addresses = (ctypes.c_void_p * 3)(*(array.ctypes.data for array in self._arrays))
        self.handle = dnnl.create(
            "memory", "memory_create_v2", self.desc, dnnl.ENGINE, 3, addresses
        )


def entry(job: Job) -> Entry:
    job.require_no_attributes()
    require(Arg.BIAS not in job.descs, "bias on a sparse product")
    sparse, dense = job.op.factors
    memories: dict[Arg, dnnl.Memory] = {sparse: _SparseMemory(job)}
    for arg in (dense, Arg.DST):
        require(job.strides(arg) == job.descs[arg].strides, "blocked layouts")
        memories[arg] = dnnl.Memory(dnnl.memory_desc(job.descs[arg]), job.array(arg))
    src, weights, dst = (memories[arg].desc for arg in (Arg.SRC, Arg.WEIGHTS, Arg.DST))
    descriptor = dnnl.primitive_desc("matmul", dnnl.ENGINE, src, weights, None, dst, None)
    numbered = {dnnl.ARGUMENTS[arg.name]: memory for arg, memory in memories.items()}
    return Entry(dnnl.stopwatch(dnnl.primitive(descriptor), numbered), job.output_arrays)

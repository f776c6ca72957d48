"""The dedicated kernels for the cases of kernels.cpp: MKL's sparse products, FBGEMM's bags, and the frameworks' own.

Each case takes the C++ side's inputs, readies whatever structure its kernels want, and gives the calls to time.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F

Calls = dict[str, Callable[[], Any]]


def as_csr(offsets: Any, columns: Any, entries: Any) -> Any:
    size = len(offsets) - 1
    return torch.sparse_csr_tensor(offsets.int(), columns.int(), entries, (size, size), check_invariants=False)


def bag_sums(ids: Any, offsets: Any, table: Any, weights: Any = None) -> Any:
    return F.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True)


def eager_and_compiled(function: Callable[..., Any], *inputs: Any) -> Calls:
    return {"torch": partial(function, *inputs), "compile": partial(torch.compile(function, dynamic=False), *inputs)}


def spmv(offsets: Any, columns: Any, entries: Any, x: Any) -> Calls:
    scipy_matrix = scipy.sparse.csr_array((entries.numpy(), columns.numpy(), offsets.int().numpy()), (len(x), len(x)))
    return {
        "mkl": partial(torch.mv, as_csr(offsets, columns, entries), x),
        "scipy": partial(scipy_matrix.dot, x.numpy()),
    }


def spmm(offsets: Any, columns: Any, entries: Any, x: Any) -> Calls:
    matrix = as_csr(offsets, columns, entries)
    return {
        "mkl": partial(torch.matmul, matrix, x),
        "torch": partial(torch.sparse.mm, matrix, x, "sum"),
        "fbgemm": partial(bag_sums, columns.int(), offsets.int(), x, entries),
    }


def gnn_plan(y: Any, x: Any, source: Any, target: Any, weights: Any) -> Calls:
    offsets = torch.searchsorted(target, torch.arange(len(y) + 1))
    copies = {name: (y.clone(), product) for name, product in spmm(offsets, source, weights, x).items()}
    return {name: partial(lambda own, product: own.add_(product()), *pair) for name, pair in copies.items()}


def sddmm(offsets: Any, columns: Any, entries: Any, x: Any, left: Any) -> Calls:
    pattern = as_csr(offsets, columns, entries)
    return {"torch": lambda: torch.sparse.sampled_addmm(pattern, left, x.T, beta=0).values()}


def float_bag(*inputs: Any) -> Calls:
    return {"fbgemm": partial(bag_sums, *inputs)}


def byte_bag(ids: Any, offsets: Any, packed: Any) -> Calls:
    kernel = torch.ops.quantized.embedding_bag_byte_rowwise_offsets
    return {"fbgemm": partial(kernel, packed.view(torch.uint8), ids, offsets, include_last_offset=True)}


def cross_entropy_grad(z: Any, labels: Any) -> Calls:
    losses = eager_and_compiled(F.cross_entropy, z.requires_grad_(), labels[:, 0])
    return {name: partial(lambda f: torch.autograd.grad(f(), z)[0], loss) for name, loss in losses.items()}


def attention(features: Any, sending: Any, receiving: Any, source: Any, target: Any) -> Any:
    def grouped(start: Any, values: Any, reduction: str) -> Any:
        index = target.view(-1, *[1] * (values.dim() - 1)).expand_as(values)
        return (
            start.scatter_add_(0, index, values)
            if reduction == "sum"
            else start.scatter_reduce_(0, index, values, reduction)
        )

    scores = F.leaky_relu(sending[source] + receiving[target])
    powers = torch.exp(scores - grouped(torch.full_like(sending, -torch.inf), scores, "amax")[target])
    weights = powers / grouped(torch.zeros_like(sending), powers, "sum")[target]
    return grouped(torch.zeros_like(features), weights.unsqueeze(2) * features[source], "sum")


DEDICATED: dict[str, Callable[..., Calls]] = {
    "gnn_plan": gnn_plan,
    "spmv_random": spmv,
    "spmv_mesh": spmv,
    "spmm": spmm,
    "narrow_spmm": spmm,
    "wide_spmm": spmm,
    "spmm_max": lambda *inputs: {"torch": partial(torch.sparse.mm, as_csr(*inputs[:3]), inputs[3], "amax")},
    "sddmm": sddmm,
    "ragged_bag": float_bag,
    "ragged_unaligned": float_bag,
    "half_bag": float_bag,
    "narrow_half": float_bag,
    "half_unaligned": float_bag,
    "byte_bag": byte_bag,
    "cross_entropy": lambda z, labels: eager_and_compiled(F.cross_entropy, z, labels[:, 0]),
    "cross_entropy_grad": cross_entropy_grad,
    "softmax": lambda z, _: eager_and_compiled(lambda logits: torch.softmax(logits, 1), z),
    "argmax": lambda z, _: {"torch": partial(torch.argmax, z, 1), "numpy": partial(np.argmax, z.numpy(), 1)},
    "topk": lambda z, _: {"torch": lambda: torch.topk(z, 8).values},
    "cumsum": lambda z, _: {"torch": partial(torch.cumsum, z, 1)},
    "one_hot": lambda z, labels: {"torch": lambda: z.zero_().scatter_(1, labels, 1)},
    "compact": lambda z, _: {
        "torch": lambda: z.masked_select(z > 1),
        "numpy": lambda: np.compress(z.numpy().ravel() > 1, z.numpy()),
    },
    "argsort": lambda keys: {"torch": partial(torch.argsort, keys, stable=True)},
    "attention": partial(eager_and_compiled, attention),
}

"""PyTorch, eager and compiled, NumPy, and the dedicated kernels. usage: torch_peers.py THREADS"""

import pathlib
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from dedicated import DEDICATED
from peers import Contender, Runner, Spellings, inputs_in, serve

# How many leading inputs each gradient case differentiates.
DIFFERENTIATED = {"gnn_grad": 2, "bag_grad": 1, "nll_grad": 1, "broadcast_grad": 2, "bilinear_grad": 1, "gat_step": 6}


def torch_spellings() -> Spellings:
    def wide(i: Any, like: Any) -> Any:
        return i[:, None].expand_as(like)

    def softmax(g: Any, i: Any, s: Any) -> Any:
        top = torch.full_like(g, -torch.inf).scatter_reduce_(0, wide(i, s), s, "amax")
        e = (s - top.index_select(0, i)).exp()
        return e / torch.zeros_like(g).scatter_add_(0, wide(i, s), e).index_select(0, i)

    def attend(h: Any, a: Any, b: Any, src: Any, dst: Any, kept: Any) -> Any:
        own = (h * b).sum(2)
        score = F.leaky_relu((h * a).sum(2).index_select(0, src) + own.index_select(0, dst), 0.2)
        top = torch.full_like(own, -torch.inf).scatter_reduce(0, wide(dst, score), score.detach(), "amax")
        e = (score - top.index_select(0, dst)).exp()
        weight = e / torch.zeros_like(own).index_add(0, dst, e).index_select(0, dst) * kept
        return torch.zeros_like(h).index_add(0, dst, h.index_select(0, src) * weight[:, :, None]).flatten(1)

    def bilinear(image: Any, y: Any, x: Any, c: Any) -> Any:
        # The side is a power of 2, so that scaling to [-1, 1] and back loses next to nothing.
        grid = (torch.stack([x, y], 1).view(1, 1, -1, 2) + 0.5) * (2 / len(image)) - 1
        return (F.grid_sample(image.permute(2, 0, 1)[None], grid, align_corners=False)[0, :, 0].T * c).sum()

    def gat(*inputs: Any) -> Any:
        w1, a1, b1, w2, a2, b2, starts, words, x, src, dst, kept1, kept, kept2, train, labels = inputs
        h = F.embedding_bag(words, w1, starts, mode="sum", per_sample_weights=x, include_last_offset=True)
        h = F.elu(attend(h.unflatten(1, a1.shape), a1, b1, src, dst, kept1)) * kept
        return F.cross_entropy(attend((h @ w2)[:, None], a2, b2, src, dst, kept2)[train], labels[:, 0])

    return {
        "gat_step": [gat],
        "broadcast_grad": [lambda a, b, x: torch.tanh(a * x + b).sum()],
        "bilinear_grad": [bilinear],
        "gather_last": [lambda x, i: x.gather(1, i)],
        "gather_first": [lambda x, i: x.gather(0, i)],
        "gather_table": [lambda x, i: x.gather(0, i), lambda x, i: x.take(i)],
        "select_rows": [lambda x, i: x.index_select(0, i)],
        "scatter_last": [lambda y, i, s: y.scatter_(1, i, s)],
        "add_hist": [lambda y, i, s: y.scatter_add_(0, i, s), lambda y, i, s: y.index_add_(0, i, s)],
        "add_table": [lambda y, i, s: y.scatter_add_(0, i, s), lambda y, i, s: y.index_add_(0, i, s)],
        "add_rows": [lambda y, i, s: y.scatter_add_(0, wide(i, s), s), lambda y, i, s: y.index_add_(0, i, s)],
        "max_rows": [lambda y, i, s: y.scatter_reduce_(0, wide(i, s), s, "amax")],
        "gnn": [
            lambda y, x, a, b, w: y.scatter_add_(0, b[:, None].expand(-1, 64), x.index_select(0, a) * w[:, None]),
            lambda y, x, a, b, w: y.index_add_(0, b, x[a] * w[:, None]),
        ],
        "bag": [lambda x, i: F.embedding_bag(i, x, mode="sum"), lambda x, i: x[i].sum(1)],
        "edge_dot": [lambda x, a, b: (x.index_select(0, a) * x.index_select(0, b)).sum(1)],
        "nll": [lambda p, i: -p.gather(1, i).log().mean()],
        "lerp": [lambda t, i, f: t.gather(0, i) * (1 - f) + t.gather(0, i + 1) * f],
        "edge_softmax": [softmax],
        "tiny": [lambda x, i: x.gather(1, i)],
        "gnn_grad": [
            lambda x, w, a, b, c: (torch.zeros_like(x).index_add(0, b, x[a] * w[:, None]) * c).sum(),
            lambda x, w, a, b, c: (
                torch.zeros_like(x).scatter_add(0, b[:, None].expand(-1, 64), x.index_select(0, a) * w[:, None]) * c
            ).sum(),
        ],
        "bag_grad": [
            lambda x, i, c: (F.embedding_bag(i, x, mode="sum") * c).sum(),
            lambda x, i, c: (x[i].sum(1) * c).sum(),
        ],
        "nll_grad": [lambda p, i: -p.gather(1, i).log().mean()],
    }


def numpy_spellings() -> Spellings:
    return {
        "gather_last": [lambda x, i: np.take_along_axis(x, i, 1)],
        "gather_table": [lambda x, i: x.take(i)],
        "select_rows": [lambda x, i: x.take(i, 0)],
        "scatter_last": [lambda y, i, s: np.put_along_axis(y, i, s, 1)],
        "add_hist": [np.add.at],
        "add_table": [np.add.at],
        "tiny": [lambda x, i: np.take_along_axis(x, i, 1)],
    }


def runner(case: str, function: Callable[..., Any], arrays: list[Any]) -> Runner:
    tensors = [torch.from_numpy(a) for a in arrays]
    if case in DIFFERENTIATED:
        wanted = [tensor.requires_grad_() for tensor in tensors[: DIFFERENTIATED[case]]]
        return lambda: torch.autograd.grad(function(*tensors), wanted)[0]
    return partial(function, *tensors)


def contenders(case: str, folder: pathlib.Path) -> Iterator[Contender]:
    if case in DEDICATED:
        for peer, call in DEDICATED[case](*map(torch.from_numpy, inputs_in(folder))).items():
            yield peer, call, None
    for spelling in torch_spellings().get(case, []):
        yield "torch", runner(case, spelling, inputs_in(folder)), None
        yield "compile", runner(case, torch.compile(spelling, dynamic=False), inputs_in(folder)), None
    for spelling in numpy_spellings().get(case, []):
        arrays = inputs_in(folder)
        yield "numpy", partial(spelling, *arrays), arrays[0]


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    torch.set_num_threads(int(sys.argv[1]))
    serve(contenders)

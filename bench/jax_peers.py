"""JAX, which uses the cores that its process may run on. It cannot be installed beside the newest PyTorch."""

import pathlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from peers import Contender, Runner, Spellings, inputs_in, serve

# The cases that update their first input, whose memory JAX may then reuse.
IN_PLACE = {"scatter_last", "add_hist", "add_table", "add_rows", "max_rows", "gnn"}


def jax_spellings() -> Spellings:
    def softmax(g: Any, i: Any, s: Any) -> Any:
        e = jnp.exp(s - jax.ops.segment_max(s, i, len(g))[i])
        return e / jax.ops.segment_sum(e, i, len(g))[i]

    return {
        "gather_last": [lambda x, i: jnp.take_along_axis(x, i, 1)],
        "gather_first": [lambda x, i: jnp.take_along_axis(x, i, 0)],
        "gather_table": [lambda x, i: x[i]],
        "select_rows": [lambda x, i: x[i]],
        "scatter_last": [lambda y, i, s: jnp.put_along_axis(y, i, s, 1, inplace=False)],
        "add_hist": [lambda y, i, s: y.at[i].add(s)],
        "add_table": [lambda y, i, s: y.at[i].add(s)],
        "add_rows": [lambda y, i, s: y.at[i].add(s)],
        "max_rows": [lambda y, i, s: y.at[i].max(s)],
        "gnn": [lambda y, x, a, b, w: y.at[b].add(x[a] * w[:, None])],
        "bag": [lambda x, i: x[i].sum(1)],
        "edge_dot": [lambda x, a, b: (x[a] * x[b]).sum(1)],
        "nll": [lambda p, i: -jnp.log(jnp.take_along_axis(p, i, 1)).mean()],
        "lerp": [lambda t, i, f: t[i] * (1 - f) + t[i + 1] * f],
        "edge_softmax": [softmax],
        "tiny": [lambda x, i: jnp.take_along_axis(x, i, 1)],
    }


def runner(case: str, spelling: Callable[..., Any], arrays: list[Any]) -> Runner:
    held = [jax.device_put(a) for a in arrays]
    if case not in IN_PLACE:
        compiled = jax.jit(spelling)
        return lambda: compiled(*held).block_until_ready()
    held[0], updating = held[0].copy(), jax.jit(spelling, donate_argnums=0)

    def update() -> Any:
        held[0] = updating(*held).block_until_ready()
        return held[0]

    return update


def contenders(case: str, folder: pathlib.Path) -> Iterator[Contender]:
    for spelling in jax_spellings().get(case, []):
        yield "jax", runner(case, spelling, inputs_in(folder)), None


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    serve(contenders)

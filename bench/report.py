"""Runs gatherfuse and its peers, case by case, checks every result, and prints the tables."""

import argparse
import json
import os
import pathlib
import resource
import shlex
import statistics
import subprocess
import sys
import tempfile
from typing import Any

from chart import write_chart

Row = dict[str, Any]

HERE = pathlib.Path(__file__).resolve().parent
PARTS = ["suite", "gradients", "sweep", "portable", "growth", "compile", "programs", "mpi"]
FRAMEWORKS = ["torch", "compile", "jax", "numpy"]
GRADIENTS = ["gnn_grad", "bag_grad", "nll_grad", "gat_step", "sparse_step_1m", "sparse_step_10m"]
# Times faster than the fastest framework. Tiny's target is against the plain loop.
TARGETS = {
    "gather_last": 1.7, "gather_first": 5, "gather_table": 1.1, "select_rows": 1.4, "scatter_last": 1.4,
    "add_hist": 1.6, "add_table": 1.6, "add_rows": 1.3, "max_rows": 1.6, "gnn": 2, "gnn_plan": 3, "bag": 1.4,
    "edge_dot": 3.5, "nll": 1.2, "lerp": 1.1, "edge_softmax": 2, "tiny": 0.5,
}  # fmt: skip
LARGE = [case for case in TARGETS if case not in ("gnn_plan", "tiny")]
# Every contender gets huge pages and an allocator that keeps what it has touched.
ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")},
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
    "MALLOC_ARENA_MAX": "1",
}  # fmt: skip
MIB = 1 << 20


def output_of(*command: object) -> list[str]:
    done = subprocess.run(list(map(str, command)), env=ENVIRONMENT, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed")
    return done.stdout.splitlines()


def compile_seconds(name: str, output: object, *more: object) -> float:
    """The processor time that it takes to build a file of compile_time/."""
    compiler = shlex.split(os.environ.get("CXX", "c++") + " " + os.environ.get("CXXFLAGS", ""))
    flags = ["-std=c++20", "-O2", "-march=native", "-fopenmp", f"-I{HERE.parent}/include"]
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    output_of(*compiler, *flags, HERE / "compile_time" / f"{name}.cpp", *more, "-o", output)
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.peers: subprocess.Popen[str] | None = None

    def chosen(self, cases: list[str]) -> list[str]:
        return [case for case in cases if not self.options.cases or case.startswith(tuple(self.options.cases))]

    def measure(self, case: str, *flags: object, program: str = "cases") -> dict[str, Row]:
        print(f"running {case}", file=sys.stderr)
        settings = ["--scale", self.options.scale, "--threads", self.options.threads, "--rounds", self.options.rounds]
        rows = map(json.loads, output_of(self.options.programs / program, *settings, *flags, case))
        return {row["peer"]: row for row in rows}

    def with_peers(self, case: str) -> tuple[dict[str, float], Row]:
        """Every contender's time, and gatherfuse's whole record."""
        with tempfile.TemporaryDirectory() as folder:
            asks_peers = not self.options.no_peers and not case.startswith("sparse")
            rows = self.measure(case, *(["--share", folder] if asks_peers else []))
            times = {peer: row["ms"] for peer, row in rows.items()}
            if asks_peers:
                command = [self.options.python, HERE / "peers.py", str(self.options.threads)]
                pipe = subprocess.PIPE
                self.peers = self.peers or subprocess.Popen(
                    command, env=ENVIRONMENT, stdin=pipe, stdout=pipe, text=True
                )
                assert self.peers.stdin and self.peers.stdout
                print(case.removesuffix("_plan"), folder, file=self.peers.stdin, flush=True)
                times |= json.loads(self.peers.stdout.readline() or sys.exit("the peers failed"))
        return times, rows["gatherfuse"]

    def suite(self) -> list[Row]:
        stream = self.measure("bandwidth")["plain"]
        bandwidth = stream["traffic"] / stream["ms"]
        rows: list[Row] = []
        for case in self.chosen(list(TARGETS)):
            ms, record = self.with_peers(case)
            ours = ms["gatherfuse"]
            fastest = min((peer for peer in FRAMEWORKS if peer in ms), key=ms.__getitem__, default=None)
            speedup = ms[fastest] / ours if fastest else None
            judged = ms["plain"] / ours if case == "tiny" else speedup
            rows.append({
                "case": case, "ms": ours, "fastest framework": fastest, "x framework": speedup,
                "target": judged and f"{TARGETS[case]} {verdict(judged >= TARGETS[case])}",
                **{f"x {peer}": ms[peer] / ours if peer in ms else None for peer in ("plain", "xtensor", "eigen")},
                "% bandwidth": None if case == "tiny" else round(100 * record["traffic"] / ours / bandwidth),
                "extra MiB": record["peak_bytes"] / MIB,
                "allowed MiB": record["allowance"] / MIB + self.options.threads,
                "_all_ms": ms,
            })  # fmt: skip
        large = [row for row in rows if row["case"] in LARGE]
        if len(large) == len(LARGE) and not self.options.no_peers:
            speedups = {row["case"]: (row["x framework"], row["x plain"]) for row in rows if row["case"] != "tiny"}
            write_chart(
                self.options.chart, speedups, f"{self.options.threads} threads, bounds checks on. Left of 1x is a loss."
            )
            means = {key: statistics.geometric_mean(row[key] for row in large) for key in ("x framework", "x plain")}
            rows.append(
                {"case": "geometric mean of 15", **means, "target": f"1.8 {verdict(means['x framework'] >= 1.8)}"}
            )
        print(f"Reading memory runs at {bandwidth / 1e6:.1f} GB/s on {self.options.threads} threads.")
        return rows

    def gradients(self) -> list[Row]:
        rows: list[Row] = []
        for case in self.chosen(GRADIENTS):
            ms, record = self.with_peers(case)
            ratios = {
                f"x {peer}": ms[peer] / ms["gatherfuse"] if peer in ms else None
                for peer in ("torch", "compile", "plain")
            }
            rows.append({"case": case, "ms": ms["gatherfuse"], **ratios, "peak MiB": record["peak_bytes"] / MIB})
        return rows

    def against_plain(self, cases: list[str], limit: float, *flags: object, program: str = "cases") -> list[Row]:
        rows: list[Row] = []
        for case in self.chosen(cases):
            both = self.measure(case, "--only-plain", *flags, program=program)
            ratio = both["gatherfuse"]["ms"] / both["plain"]["ms"]
            rows.append({"case": case, "time / plain": ratio, f"limit {limit}": verdict(ratio <= limit)})
        return rows

    def sweep(self) -> list[Row]:
        cases = [case for case in output_of(self.options.programs / "cases", "--list") if case.startswith("sweep/")]
        return self.against_plain(cases, 1.15, "--threads", 1)

    def portable(self) -> list[Row]:
        return self.against_plain(LARGE, 1, program="portable")

    def growth(self) -> list[Row]:
        rows: list[Row] = []
        for case in self.chosen(LARGE):
            small, large = (self.measure(case, "--only-plain", "--scale", self.options.scale * by) for by in (0.2, 2))
            times = {f"{peer} time grows": large[peer]["ms"] / small[peer]["ms"] for peer in ("gatherfuse", "plain")}
            memory = {
                f"extra MiB at {by}": run["gatherfuse"]["peak_bytes"] / MIB for by, run in ((0.2, small), (2, large))
            }
            rows.append({"case": case, **times, **memory})
        return rows

    def compile(self) -> list[Row]:
        unit = min(compile_seconds("xtensor", os.devnull, "-c") for _ in range(3))
        files = {"gnn and nll": "gatherfuse", "18 lines": "lines", "16 levels of reuse": "reuse"}
        seconds = {name: compile_seconds(file, os.devnull, "-c") for name, file in files.items()}
        return [{"file": name, "s": took, "xtensor files": took / unit} for name, took in seconds.items()]

    def programs(self) -> list[Row]:
        """A network of attention layers with its gradient, as it gets deeper."""
        unit = min(compile_seconds("xtensor", os.devnull, "-c") for _ in range(3))
        rows: list[Row] = []
        with tempfile.TemporaryDirectory() as folder:
            program = pathlib.Path(folder) / "layers"
            for layers in (1, 2, 3, 10):
                took = compile_seconds("layers", program, f"-DLAYERS={layers}", HERE / "memory.cpp")
                ran = json.loads(output_of(program, self.options.scale)[0])
                rows.append({
                    "layers": layers, "compile s": took, "xtensor files": took / unit,
                    "run ms": ran["ms"], "peak MiB": ran["peak_bytes"] / MIB,
                })  # fmt: skip
        return rows

    def mpi(self) -> list[Row]:
        rows: list[Row] = []
        for ranks in (2, 4, 8, 16):
            command = ["mpirun", "-np", ranks, self.options.programs / "exchange", self.options.scale]
            for got in map(json.loads, output_of(*command, *(["--time"] if ranks == 2 else []))):
                rows.append({
                    "case": got["case"], "ranks": ranks,
                    "KiB sent": round(got["sent"] / 1024), "least": round(got["least_sent"] / 1024),
                    "peak MiB": got["memory"] / MIB, "least MiB": got["least_memory"] / MIB,
                    **{f"{op} time / PETSc": got[f"{op}_ms"] / got[f"petsc_{op}_ms"]
                       for op in ("gather", "add") if ranks == 2},
                })  # fmt: skip
        return sorted(rows, key=lambda row: str(row["case"]))


def table(rows: list[Row]) -> str:
    def text(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.2f}" if value >= 0.1 or value == 0 else f"{value:.2g}"
        return "" if value is None else str(value)

    columns = [column for column in rows[0] if not column.startswith("_")]
    cells = [columns, *([text(row.get(column)) for column in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in cells)


def parse_options() -> argparse.Namespace:
    def listed(text: str) -> list[str]:
        return text.split(",")

    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("--parts", type=listed, help=f"some of {','.join(PARTS)} (default: all)")
    parser.add_argument("--cases", type=listed, help="only the cases whose names start so")
    parser.add_argument("--threads", type=int, default=cores)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every long extent")
    parser.add_argument("--rounds", type=int, default=7, help="timings of each C++ contender")
    parser.add_argument("--no-peers", action="store_true", help="leave out PyTorch, JAX and NumPy")
    parser.add_argument("--json", type=pathlib.Path, metavar="FILE", help="also write the tables here")
    parser.add_argument("--chart", type=pathlib.Path, metavar="FILE", default=HERE.parent / "build/speed.svg")
    parser.add_argument("--plan", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--programs", type=pathlib.Path, help=argparse.SUPPRESS)
    parser.add_argument("--python", help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.parts = options.parts or (PARTS[:3] if options.cases else PARTS)
    for part in set(options.parts) - set(PARTS):
        parser.error(f"there is no part {part}; choose from {','.join(PARTS)}")
    for case in options.cases or []:
        if not case.startswith("sweep") and not any(known.startswith(case) for known in [*TARGETS, *GRADIENTS]):
            parser.error(f"no case starts with {case}; choose from {','.join([*TARGETS, *GRADIENTS])},sweep")
    if not (1 <= options.threads <= cores and options.scale > 0 and options.rounds > 0):
        parser.error(f"--threads must be from 1 to {cores}, and --scale and --rounds above 0")
    return options


def main() -> None:
    options = parse_options()
    if options.plan:  # what bench/run must set up and build
        peers = not options.no_peers and {"suite", "gradients"} & set(options.parts)
        needs = {
            "peers": peers,
            "bench/portable": "portable" in options.parts,
            "bench/exchange": "mpi" in options.parts,
        }
        print("\n".join(name for name, needed in needs.items() if needed))
        return
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    benchmark = Benchmark(options)
    results: dict[str, list[Row]] = {}
    for part in options.parts:
        results[part] = getattr(benchmark, part)()
        if results[part]:
            print(f"\n{part}\n\n{table(results[part])}\n", flush=True)
        if options.json:
            options.json.write_text(json.dumps(results, indent=1) + "\n")
    if benchmark.peers:
        benchmark.peers.communicate()


if __name__ == "__main__":
    main()

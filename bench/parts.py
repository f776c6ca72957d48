"""The parts of the benchmark. Each runs its cases, and gives the rows of one table."""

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
from dataclasses import dataclass
from typing import Any

Row = dict[str, Any]

HERE = pathlib.Path(__file__).resolve().parent
LARGE = [
    "gather_last", "gather_first", "gather_table", "select_rows", "scatter_last", "add_hist", "add_table", "add_rows",
    "max_rows", "gnn", "bag", "edge_dot", "nll", "lerp", "edge_softmax",
]  # fmt: skip
SUITE = [*LARGE, "gnn_plan", "tiny"]
KERNELS = [
    "spmv_random", "spmv_mesh", "spmm", "spmm_max", "sddmm", "ragged_bag", "half_bag", "byte_bag", "cross_entropy",
    "cross_entropy_grad", "softmax", "argmax", "topk", "cumsum", "one_hot", "compact", "argsort", "attention",
]  # fmt: skip
VARIANTS = ["narrow_spmm", "wide_spmm", "narrow_half", "ragged_unaligned", "half_unaligned"]
GRADIENTS = [
    "gnn_grad",
    "bag_grad",
    "nll_grad",
    "broadcast_grad",
    "bilinear_grad",
    "gat_step",
    "sparse_step_1m",
    "sparse_step_10m",
]
# The cases whose gain from threads is measured, by their program.
SHARED_OUT = {
    "cases": LARGE,
    "jobs": [
        f"job/{name}"
        for name in ("pair_forces", "deposit", "bilinear", "dot_softmax", "skewed_rows", "skewed_elements")
    ],
    "kernels": ["spmv_random", "softmax", "argsort", "attention"],
    "gradients": ["gnn_grad", "bag_grad", "bilinear_grad", "gat_step"],
}
MEAN = "geometric mean"
MANY = 64
BESIDE_PLAIN = ("--only", "plain", "--only", "gatherfuse")
# Every contender gets huge pages and an allocator that keeps what it has touched.
ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")},
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
    "MALLOC_ARENA_MAX": "1",
}  # fmt: skip
MIB = 1 << 20


def output_of(*command: object) -> list[str]:
    # A short program can end before the system has spread its threads over the cores. The peers stay running.
    environment = {"OMP_PROC_BIND": "true", **ENVIRONMENT}
    done = subprocess.run(list(map(str, command)), env=environment, stdout=subprocess.PIPE, text=True, check=False)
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


@dataclass
class Ratio:
    """The median of several rounds, with their spread."""

    rounds: list[float]

    def __float__(self) -> float:
        return statistics.median(self.rounds)

    def __str__(self) -> str:
        return f"{float(self):.2f} ({min(self.rounds):.2f} to {max(self.rounds):.2f})"


def with_mean(rows: list[Row], cases: list[str], *columns: str) -> list[Row]:
    """Adds the geometric mean of some columns over those cases, if all of them were run."""
    counted = [row for row in rows if row["case"] in cases]
    if len(counted) < len(cases):
        return rows
    known = [column for column in columns if all(row.get(column) for row in counted)]
    return [
        *rows,
        {"case": MEAN, **{key: statistics.geometric_mean(float(row[key]) for row in counted) for key in known}},
    ]


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.peers: dict[str, subprocess.Popen[str]] = {}

    def chosen(self, cases: list[str]) -> list[str]:
        return [case for case in cases if not self.options.cases or case.startswith(tuple(self.options.cases))]

    def listed(self, program: str, prefix: str) -> list[str]:
        return [case for case in output_of(self.options.programs / program, "--list") if case.startswith(prefix)]

    def timings(self, case: str, program: str, *flags: object) -> list[Row]:
        print(f"running {case}", file=sys.stderr)
        settings = ["--scale", self.options.scale, "--rounds", self.options.rounds]
        return list(map(json.loads, output_of(self.options.programs / program, *settings, *flags, case)))

    def measure(self, case: str, *flags: object, program: str = "cases") -> dict[str, Row]:
        threads = [] if "--threads" in flags else ["--threads", self.options.threads]
        return {row["peer"]: row for row in self.timings(case, program, *threads, *flags)}

    def peer_times(self, case: str, folder: str) -> dict[str, float]:
        times: dict[str, float] = {}
        for family in ("torch", "jax"):
            if family not in self.peers:
                command = [
                    self.options.environments / f"peers-{family}/bin/python",
                    HERE / f"{family}_peers.py",
                    str(self.options.threads),
                ]
                pipe = subprocess.PIPE
                self.peers[family] = subprocess.Popen(command, env=ENVIRONMENT, stdin=pipe, stdout=pipe, text=True)
            peer = self.peers[family]
            assert peer.stdin and peer.stdout
            print(case, folder, file=peer.stdin, flush=True)
            times |= json.loads(peer.stdout.readline() or sys.exit(f"{family} failed"))
        return times

    def against_peers(self, case: str, program: str) -> Row:
        """gatherfuse and the Python peers take turns, on equal threads."""
        asks_peers = not self.options.no_peers and not case.startswith("sparse")
        ours: list[Row] = []
        theirs: list[dict[str, float]] = []
        with tempfile.TemporaryDirectory() as folder:
            for _ in range(self.options.repeats):
                shared = ["--share", folder] if asks_peers and not ours else []
                ours.append(self.measure(case, "--only", "gatherfuse", *shared, program=program)["gatherfuse"])
                if asks_peers:
                    theirs.append(self.peer_times(case, folder))
        row = {"case": case, "ms": statistics.median(run["ms"] for run in ours)}
        if theirs:
            row["fastest peer"] = min(theirs[0], key=lambda peer: statistics.median(run[peer] for run in theirs))
            row["x peer"] = Ratio([min(peer.values()) / own["ms"] for own, peer in zip(ours, theirs, strict=True)])
        return row | {"_record": ours[0]}

    def against_plain(self, case: str, program: str, repeats: int | None = None) -> Ratio:
        """How many times faster than the plain loop, with one thread each."""
        runs = [
            self.measure(case, *BESIDE_PLAIN, "--threads", 1, program=program)
            for _ in range(repeats or self.options.repeats)
        ]
        return Ratio([run["plain"]["ms"] / run["gatherfuse"]["ms"] for run in runs])

    def suite(self) -> list[Row]:
        rows: list[Row] = []
        for case in self.chosen(SUITE):
            row = self.against_peers(case, "cases")
            rows.append(row | {
                "x plain": self.against_plain(case, "cases"),
                "extra MiB": row["_record"]["peak_bytes"] / MIB,
                "index MiB": row["_record"]["allowance"] / MIB,
            })  # fmt: skip
        return with_mean(rows, LARGE, "x peer", "x plain")

    def libraries(self) -> list[Row]:
        """Beside xtensor's and Eigen's own indexing, with one thread each."""
        rows: list[Row] = []
        for case in self.chosen(SUITE):
            ms = {peer: run["ms"] for peer, run in self.measure(case, "--threads", 1).items()}
            rows.append(
                {
                    "case": case,
                    **{
                        f"x {peer}": ms[peer] / ms["gatherfuse"] if peer in ms else None
                        for peer in ("xtensor", "eigen")
                    },
                }
            )
        return rows

    def kernels(self) -> list[Row]:
        rows = [self.against_peers(case, "kernels") for case in self.chosen([*KERNELS, *VARIANTS])]
        return with_mean(rows, KERNELS, "x peer")

    def jobs(self) -> list[Row]:
        cases = self.listed("jobs", "job/")
        return with_mean(
            [{"case": case, "x plain": self.against_plain(case, "jobs")} for case in self.chosen(cases)],
            cases,
            "x plain",
        )

    def forms(self) -> list[Row]:
        """The worst of the drawn forms, and how all of them are spread."""
        lines = output_of(self.options.programs / "forms", self.options.seed, self.options.forms, self.options.scale)
        drawn = sorted(map(json.loads, lines), key=lambda form: -form["ratio"])
        ratios = [form["ratio"] for form in drawn]
        summary = {
            f"{MEAN} of {len(ratios)}": statistics.geometric_mean(ratios),
            "share under 1.5": sum(ratio < 1.5 for ratio in ratios) / len(ratios),
            "share under 3": sum(ratio < 3 for ratio in ratios) / len(ratios),
        }
        return [
            {"form": name, "time / plain": ratio}
            for name, ratio in [*((form["form"], form["ratio"]) for form in drawn[:10]), *summary.items()]
        ]

    def gradients(self) -> list[Row]:
        rows: list[Row] = []
        for case in self.chosen(GRADIENTS):
            row = self.against_peers(case, "gradients")
            plain = (
                None
                if case in ("broadcast_grad", "bilinear_grad", "gat_step")
                else float(self.against_plain(case, "gradients", 1))
            )
            rows.append(row | {"x plain": plain, "peak MiB": row["_record"]["peak_bytes"] / MIB})
        return rows

    def scaling(self) -> list[Row]:
        cores = self.options.threads
        counts = sorted({*(1 << power for power in range(cores.bit_length())), cores})
        flags = [word for count in (*counts, MANY) for word in ("--threads", count)]
        rows: list[Row] = []
        for program, cases in SHARED_OUT.items():
            for case in self.chosen(cases):
                runs = [
                    run
                    for _ in range(self.options.repeats)
                    for run in self.timings(case, program, "--only", "gatherfuse", *flags)
                ]
                ms = {
                    count: statistics.median(run["ms"] for run in runs if run["threads"] == count)
                    for count in (*counts, MANY)
                }
                estimate = self.measure(case, "--only", "gatherfuse", "--estimate", MANY, program=program)
                rows.append({
                    "case": case, "ms on 1 thread": ms[1],
                    **{f"gain on {count}": ms[1] / ms[count] for count in counts[1:]},
                    f"estimated gain on {MANY}": ms[1] / estimate["gatherfuse"]["ms"],
                    f"time of {MANY} threads / {cores}": ms[MANY] / ms[cores],
                })  # fmt: skip
        return rows

    def sweep(self) -> list[Row]:
        return [
            {"case": case, "x plain": float(self.against_plain(case, "cases", 1))}
            for case in self.chosen(self.listed("cases", "sweep/"))
        ]

    def portable(self) -> list[Row]:
        return with_mean(
            [{"case": case, "x plain": float(self.against_plain(case, "portable", 1))} for case in self.chosen(LARGE)],
            LARGE,
            "x plain",
        )

    def growth(self) -> list[Row]:
        rows: list[Row] = []
        for case in self.chosen(LARGE):
            small, large = (self.measure(case, *BESIDE_PLAIN, "--scale", self.options.scale * by) for by in (0.2, 2))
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

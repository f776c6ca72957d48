"""Runs gatherfuse and its peers, case by case, checks every result, and prints the tables."""

import argparse
import json
import os
import pathlib

from chart import write_chart
from parts import GRADIENTS, HERE, KERNELS, MEAN, SHARED_OUT, SUITE, VARIANTS, Benchmark, Row

# The C++ programs that each part needs.
PARTS = {
    "suite": "cases", "kernels": "kernels", "jobs": "jobs", "gradients": "gradients", "sweep": "cases",
    "forms": "forms", "scaling": " ".join(SHARED_OUT), "libraries": "cases",
    "portable": "portable", "growth": "cases", "compile": "", "programs": "", "mpi": "exchange",
}  # fmt: skip
# The chart's panels: the part, its column and a title.
PANELS = [
    ("suite", "x peer", "the fastest framework"),
    ("kernels", "x peer", "the dedicated kernel"),
    ("jobs", "x plain", "a plain loop, on one thread"),
]


def table(rows: list[Row]) -> str:
    def text(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.2f}" if value >= 0.1 or value == 0 else f"{value:.2g}"
        return "" if value is None else str(value)

    columns = list(dict.fromkeys(column for row in rows for column in row if not column.startswith("_")))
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
    parser.add_argument("--rounds", type=int, default=5, help="timings of each C++ contender, of which the best counts")
    parser.add_argument("--repeats", type=int, default=3, help="turns of each comparison, of which the median counts")
    parser.add_argument("--forms", type=int, default=300, help="how many forms to draw")
    parser.add_argument("--seed", type=int, default=1, help="which forms to draw")
    parser.add_argument("--no-peers", action="store_true", help="leave out PyTorch, JAX and NumPy")
    parser.add_argument("--json", type=pathlib.Path, metavar="FILE", help="also write the tables here")
    parser.add_argument("--chart", type=pathlib.Path, metavar="FILE", default=HERE.parent / "build/speed.svg")
    parser.add_argument("--plan", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--programs", type=pathlib.Path, help=argparse.SUPPRESS)
    parser.add_argument("--environments", type=pathlib.Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.parts = options.parts or list(PARTS)[: 5 if options.cases else None]
    for part in set(options.parts) - set(PARTS):
        parser.error(f"there is no part {part}; choose from {','.join(PARTS)}")
    named = [*SUITE, *KERNELS, *VARIANTS, *GRADIENTS]
    for case in options.cases or []:
        if not case.startswith(("sweep", "job")) and not any(known.startswith(case) for known in named):
            parser.error(f"no case starts with {case}; choose from {','.join(named)},job,sweep")
    if not (1 <= options.threads <= cores and min(options.scale, options.rounds, options.repeats, options.forms) > 0):
        parser.error(f"--threads must be from 1 to {cores}, and --scale, --rounds, --repeats and --forms above 0")
    return options


def main() -> None:
    options = parse_options()
    if options.plan:  # what bench/run must set up and build
        print(*{f"bench/{program}" for part in options.parts for program in PARTS[part].split()}, sep="\n")
        if not options.no_peers and {"suite", "kernels", "gradients"} & set(options.parts):
            print("peers")
        return
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    benchmark = Benchmark(options)
    results: dict[str, list[Row]] = {}
    for part in options.parts:
        results[part] = getattr(benchmark, part)()
        if results[part]:
            print(f"\n{part}\n\n{table(results[part])}\n", flush=True)
        if options.json:
            options.json.write_text(json.dumps(results, indent=1, default=float) + "\n")
    for peer in benchmark.peers.values():
        peer.communicate()
    if all(any(row["case"] == MEAN and column in row for row in results.get(part, [])) for part, column, _ in PANELS):
        left_out = ("tiny", "gnn_plan")
        panels = {
            title: {row["case"]: float(row[column]) for row in results[part] if row["case"] not in left_out}
            for part, column, title in PANELS
        }
        write_chart(options.chart, panels)


if __name__ == "__main__":
    main()

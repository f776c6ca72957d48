"""usage: check.py COMPILER [FLAG...]. Each statement in cases.txt must fail, with our sentence first."""

import os
import pathlib
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

PRELUDE = """#include <gatherfuse/gatherfuse.hpp>
#if __has_include(<xtensor/xfixed.hpp>)
#include <xtensor/xarray.hpp>
#include <xtensor/xfixed.hpp>
#else
#include <xtensor/containers/xarray.hpp>
#include <xtensor/containers/xfixed.hpp>
#endif
extern xt::xtensor<float, 1> v;
extern xt::xtensor<float, 2> m;
extern xt::xtensor<long, 1> iv;
extern xt::xtensor<long, 2> im;
extern xt::xarray<float> dynamic;
extern xt::xtensor_fixed<float, xt::xshape<2, 2>> fixed;
extern xt::xtensor_fixed<long, xt::xshape<3, 2>> fixed_index;
struct record { float a, b; };
struct twice { float operator()(float a) const { return 2 * a; } };
extern xt::xtensor<record, 1> records;
extern xt::xtensor<std::string, 1> words;
extern gf::sparse_tensor<float, 2, 1> sparse;
"""

COMPILER = [*sys.argv[1:], "-std=c++20"]


def failure_of(line, prelude):
    statement, sentence = line.split(" => ")
    source = f"void use() {{ {statement} }}\n"
    if "gf::view" in statement:
        source = f"#include <gatherfuse/interop/{'eigen' if 'Eigen' in statement else 'mdspan'}.hpp>\n{source}"
    command = [*COMPILER, "-include", prelude, "-fsyntax-only", "-x", "c++", "-"]
    output = subprocess.run(command, input=source, capture_output=True, text=True, check=False).stderr
    errors = [text for text in output.splitlines() if "error" in text.split(": ")[1:2]]
    # Clang spends three lines on each of the seven to ten calls inside xtensor's operator=, before any of ours.
    limit = 40 if "clang" in " ".join(COMPILER[:2]) and statement.startswith("v = ") else 25
    short = "grad(" in statement or "fixed" in statement or len(output.splitlines()) < limit
    if len(errors) != 1 or f"gatherfuse: {sentence}" not in errors[0] or not short:
        return f"FAILED: {statement}\n{output}"
    return None


with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
    # Precompiled, since parsing the headers is most of each case's time.
    prelude = pathlib.Path(folder) / "prelude.hpp"
    prelude.write_text(PRELUDE)
    subprocess.run([*COMPILER, "-x", "c++-header", prelude, "-o", f"{prelude}.gch"], check=True)
    lines = pathlib.Path(__file__).with_name("cases.txt").read_text().splitlines()[1:]
    failures = [text for text in pool.map(lambda line: failure_of(line, prelude), lines) if text]
print(*failures, sep="\n")
sys.exit(1 if failures else 0)

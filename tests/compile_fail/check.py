"""usage: check.py COMPILER [FLAG...]. Each statement in cases.txt must fail, with our sentence first."""

import pathlib
import subprocess
import sys

PROGRAM = """#include <gatherfuse/gatherfuse.hpp>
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
void use() { %s }
"""

failures = 0
for line in pathlib.Path(__file__).with_name("cases.txt").read_text().splitlines()[1:]:
    statement, sentence = line.split(" => ")
    command = [*sys.argv[1:], "-std=c++20", "-fsyntax-only", "-x", "c++", "-"]
    header = "eigen" if "Eigen" in statement else "mdspan"
    source = PROGRAM % statement
    if "gf::view" in statement:
        source = f"#include <gatherfuse/interop/{header}.hpp>\n{source}"
    output = subprocess.run(command, input=source, capture_output=True, text=True, check=False).stderr
    errors = [text for text in output.splitlines() if "error" in text.split(": ")[1:2]]
    # Clang spends three lines on each of the seven to ten calls inside xtensor's operator=, before any of ours.
    limit = 40 if "clang" in sys.argv[1] and statement.startswith("v = ") else 25
    short = "rank" not in sentence or len(output.splitlines()) < limit
    if len(errors) != 1 or f"gatherfuse: {sentence}" not in errors[0] or not short:
        failures += 1
        print(f"FAILED: {statement}\n{output}")
sys.exit(1 if failures else 0)

"""usage: docs.py OUTPUT PAGE... Turns the pages' C++ blocks into Catch2 tests.

Every block is compiled and run. `#include` lines are moved to the top, and `assert` is checked in any build.
A block that uses MPI goes only into an OUTPUT whose name has "mpi" in it.
"""

import pathlib
import re
import sys

output = pathlib.Path(sys.argv[1])
includes, tests = set(), []
for page in map(pathlib.Path, sys.argv[2:]):
    text = page.read_text()
    for block in re.finditer(r"^```(?:cpp|c\+\+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        code = block[1]
        if ("mpi" in code) != ("mpi" in output.name):
            continue
        includes.update(re.findall(r"^#include .*", code, re.MULTILINE))
        body = re.sub(r"^#include .*", "", code, flags=re.MULTILINE)
        body = re.sub(r"\bassert\(", "EXPECT(", body)
        line = text.count("\n", 0, block.start(1)) + 1
        tests.append(f'TEST_CASE("{page.name}:{line}") {{\n#line {line} "{page.name}"\n{body}}}\n')
if not tests:
    sys.exit("no C++ block was found")
head = [*sorted(includes), '#include "support/catch.hpp"', "#define EXPECT(...) CHECK((__VA_ARGS__))"]
output.write_text("\n".join(head + tests))

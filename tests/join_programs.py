"""usage: join_programs.py OUTPUT SOURCE... Joins programs into one, whose first argument names which is to run.

They then share one parse of the headers and one copy of the planner, which is most of a small program's compile time.
"""

import pathlib
import re
import sys

sources = [pathlib.Path(name).resolve() for name in sys.argv[2:]]
# Each goes in a namespace of its own, so its headers must have been included before.
text = "\n".join(path.read_text() for path in sources)
includes = dict.fromkeys(re.findall(r"^#include .*", text, re.MULTILINE))
lines = ["#include <string_view>", *includes]
lines += [f'namespace {path.stem}_program {{\n#include "{path}"\n}}' for path in sources]
lines += ["int main(int count, char** arguments) {", 'const std::string_view name = count > 1 ? arguments[1] : "";']
lines += [f'if (name == "{path.stem}") return {path.stem}_program::main(count - 1, arguments + 1);' for path in sources]
lines += ["return 2;", "}\n"]
pathlib.Path(sys.argv[1]).write_text("\n".join(lines))

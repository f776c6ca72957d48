"""usage: examples.py JOINED_PROGRAM FOLDER_OF_OTHERS [DATA_FOLDER]. Checks each example against our own result."""

import ast
import collections
import itertools
import math
import pathlib
import re
import struct
import subprocess
import sys
import tempfile
import unittest

JOINED, PROGRAMS = (pathlib.Path(name).resolve() for name in sys.argv[1:3])
DATA = pathlib.Path(sys.argv[3]) if len(sys.argv) > 3 and sys.argv[3] else None
KARATE = (pathlib.Path(__file__).parent / "../examples/support/karate.hpp").read_text()
FRIENDS = [(int(a), int(b)) for a, b in re.findall(r"(\d+) (\d+)\\n", KARATE)]
FRIENDS += [(b, a) for a, b in FRIENDS]
CODES = {"<f4": "f", "<f2": "e", "|b1": "?", "|i1": "b", "<u2": "H", "<i4": "i", "<i8": "q"}


def run(name, *arguments, launcher=(), check=True):
    program = [PROGRAMS / name] if name in {"pagerank_mpi", "libtorch"} else [JOINED, name]
    command = [*launcher, *program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=check, timeout=600)


def scores_in(text):
    return {int(node): float(score) for node, score in map(str.split, text.splitlines())}


def wobbly(rows, columns, seed):
    return [[math.sin(seed + (r * columns + c) ** 2) for c in range(columns)] for r in range(rows)]


def dot(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True))


def mix(scores, rows):
    weights = [math.exp(score) for score in scores]
    return [dot(weights, column) / sum(weights) for column in zip(*rows, strict=True)]


def pagerank(edges, steps):
    nodes = {node for edge in edges for node in edge}
    degree = {node: sum(a == node for a, _ in edges) for node in nodes}
    score = dict.fromkeys(nodes, 1 / len(nodes))
    for _ in range(steps):
        base = (0.15 + 0.85 * sum(score[node] for node in nodes if degree[node] == 0)) / len(nodes)
        score = {node: base + 0.85 * sum(score[a] / degree[a] for a, b in edges if b == node) for node in nodes}
    return score


def save_npy(path, kind, shape, values, fortran=False):
    header = repr({"descr": kind, "fortran_order": fortran, "shape": shape}).encode() + b"\n"
    data = struct.pack(f"<{len(values)}{CODES[kind]}", *values)
    path.write_bytes(b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header + data)
    return path


def load_floats(path):
    raw = path.read_bytes()
    start = 10 + struct.unpack_from("<H", raw, 8)[0]
    header = ast.literal_eval(raw[10:start].decode())
    return header["shape"], header["fortran_order"], list(memoryview(raw[start:]).cast("f"))


class Examples(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.scratch = pathlib.Path(folder.name)

    def assert_scores(self, text, expected):
        scores = scores_in(text)
        self.assertEqual(scores.keys(), expected.keys())
        self.assertEqual(list(scores.values()), sorted(scores.values(), reverse=True))
        self.assertLess(max(abs(scores[node] / expected[node] - 1) for node in expected), 1e-9)

    def assert_rows(self, name, expected):
        rows = [line.split()[2:] for line in run(name).stdout.splitlines()]
        for row, wanted in zip(rows, expected, strict=True):
            for value, number in zip(row, wanted, strict=True):
                self.assertAlmostEqual(float(value), number, places=7)

    def test_tour(self):
        text = run("tour").stdout
        self.assertEqual(text.count("shape_error: "), 3)
        self.assertIn("{{ 0.6529,  1.4472}}", text)

    def test_pagerank(self):
        self.assert_scores(run("pagerank").stdout, pagerank(FRIENDS, 200))
        path = self.scratch / "edges.csv"
        path.write_text("a;b;weight\n10;7;1\n7;9000000000;2\n10;7;3\n7;7;1\n")
        result = run("pagerank", path, "--iterations", 3)
        self.assert_scores(result.stdout, pagerank([(10, 7), (7, 9000000000), (10, 7), (7, 7)], 3))
        self.assertIn("further columns are ignored", result.stderr)

    @unittest.skipUnless(DATA, "needs the data folder")
    def test_pagerank_references(self):
        for edges, scores, flags in [
            ("karate.txt", "karate.pagerank.txt", ["--undirected"]),
            ("cora/edges.txt", "cora/pagerank.txt", ["--undirected"]),
            ("p2p-Gnutella08.txt", "p2p-Gnutella08.pagerank.txt", []),
        ]:
            self.assert_scores(run("pagerank", DATA / edges, *flags).stdout, scores_in((DATA / scores).read_text()))

    @unittest.skipUnless((PROGRAMS / "pagerank_mpi").exists(), "needs MPI")
    def test_pagerank_on_ranks(self):
        self.assert_scores(run("pagerank_mpi", launcher=["mpirun", "-np", "3"]).stdout, pagerank(FRIENDS, 200))

    def test_graph_networks_learn_the_karate_split(self):
        for name in ["gcn", "gat"]:
            lines = run(name).stdout.splitlines()
            self.assertEqual(len(lines), 201)
            self.assertGreaterEqual(float(lines[-1].removeprefix("test accuracy ")), 0.9)

    def test_poisson_is_second_order(self):
        text = run("poisson", self.scratch / "u.svg").stdout
        # On this mesh the method is the five-point stencil, whose answer for a sine is known exactly.
        for cells, error in re.findall(r"cells (\d+) error (\S+)", text):
            half = math.pi / int(cells) / 2
            self.assertAlmostEqual(float(error) / ((half / math.sin(half)) ** 2 - 1), 1, places=3)
        self.assertEqual([round(float(order), 1) for order in re.findall(r"order (\S+)", text)], [2.0] * 3)
        self.assertEqual((self.scratch / "u.svg").read_text().count("<polygon"), 2 * 64 * 64)

    def test_plasma_conserves_charge_and_grows_as_theory_says(self):
        text = run("plasma").stdout
        self.assertLess(float(re.search(r"charge error (\S+)", text)[1]), 1e-12)
        self.assertAlmostEqual(float(re.search(r"growth rate (\S+)", text)[1]) * math.sqrt(8), 1, delta=0.03)

    def test_attention(self):
        h, (send, receive) = wobbly(34, 4, 1), wobbly(2, 4, 2)
        expected = []
        for node in range(34):
            rows = [h[a - 1] for a, b in FRIENDS if b - 1 == node]
            scores = [dot(row, send) + dot(h[node], receive) for row in rows]
            expected.append(mix([max(score, 0.2 * score) for score in scores], rows))
        self.assert_rows("attention", expected)

    def test_kmeans(self):
        points = [[x + 3 * (i // 200 == 1), y + 3 * (i // 200 == 2)] for i, (x, y) in enumerate(wobbly(600, 2, 1))]
        centres = points[:3]
        for _ in range(50):
            groups = [[], [], []]
            for point in points:
                distances = [math.dist(point, centre) for centre in centres]
                groups[distances.index(min(distances))].append(point)
            centres = [mix([0] * len(group), group) for group in groups]
        self.assert_rows("kmeans", centres)

    def test_experts(self):
        router, weights, expected = wobbly(5, 4, 2), wobbly(20, 4, 3), []
        for token in wobbly(10, 4, 1):
            best = sorted(((dot(token, row), e) for e, row in enumerate(router)), reverse=True)[:2]
            answers = [[math.tanh(dot(token, row)) for row in weights[4 * e : 4 * e + 4]] for _, e in best]
            expected.append(mix([score for score, _ in best], answers))
        self.assert_rows("experts", expected)

    def test_decode(self):
        embedding, weights = wobbly(50, 8, 1), wobbly(24, 8, 2)
        token, keys, values = 3, [], []
        for step, line in zip(range(12), run("decode").stdout.splitlines(), strict=True):
            query, key, value = (
                [dot(embedding[token], column) / 2 for column in zip(*weights[first : first + 8], strict=True)]
                for first in (0, 8, 16)
            )
            keys.append(struct.unpack("8e", struct.pack("8e", *key)))
            values.append(struct.unpack("8e", struct.pack("8e", *value)))
            mixed = []
            for head in (slice(0, 4), slice(4, 8)):
                mixed += mix([dot(k[head], query[head]) / 2 for k in keys], [v[head] for v in values])
            best = sorted(((math.exp(dot(row, mixed)), word) for word, row in enumerate(embedding)), reverse=True)[:5]
            chances = [weight / sum(w for w, _ in best) for weight, _ in best]
            drawn = sum(sum(chances[: k + 1]) < 0.618 * (step + 1) % 1 for k in range(5))
            token = best[drawn][1]
            self.assertEqual(int(line.split()[2]), token)
            self.assertAlmostEqual(float(line.split()[3]), chances[drawn], places=3)

    def test_recommender(self):
        tables, squares = [wobbly(100, 4, 1), wobbly(30, 4, 2)], collections.Counter()
        ids = [[[7, 42], [7], [], [99, 3, 42], [15, 8, 3], [61]], [[0], [29, 4], [4], [11], [0], [29]]]
        weights = [iter(wobbly(10, 1, 3)), iter(wobbly(7, 1, 4))]
        bags = [[[(row, 1 + next(weights[k])[0] / 2) for row in bag] for bag in ids[k]] for k in (0, 1)]
        losses = []
        for _ in range(20):
            loss, slopes = 0, collections.Counter()
            for sample, clicked in enumerate([1, -1, 1, 1, -1, -1]):
                pooled = [[sum(w * tables[k][r][c] for r, w in bags[k][sample]) for c in range(4)] for k in (0, 1)]
                odds = math.exp(-clicked * dot(*pooled))
                loss += math.log1p(odds) / 6
                for k, c in itertools.product((0, 1), range(4)):
                    for row, weight in bags[k][sample]:
                        slopes[k, row, c] -= clicked * odds / (1 + odds) / 6 * weight * pooled[1 - k][c]
            for (k, row, c), slope in slopes.items():
                squares[k, row, c] += slope**2
                tables[k][row][c] -= 0.1 * slope / (math.sqrt(squares[k, row, c]) + 1e-10)
            losses.append([loss])
        self.assert_rows("recommender", losses)
        self.assertLess(losses[-1][0], losses[0][0] / 2)

    def test_molecules_conserve_energy_and_momentum(self):
        lines = [list(map(float, re.findall(r"-?\d\S*", line))) for line in run("molecules").stdout.splitlines()]
        for before, after in zip(lines[::2], lines[1::2], strict=True):
            self.assertAlmostEqual(after[1], before[1], delta=0.05)
            self.assertLess(math.dist(after[2:], before[2:]), 1e-9)
        places = [[1.2 * (i // digit % 3) for digit in (1, 3, 9)] for i in range(27)]
        energy = sum(4 * (math.dist(*two) ** -12 - math.dist(*two) ** -6) for two in itertools.combinations(places, 2))
        energy += sum((1 + i % 2) * 2 * dot(v, v) for i, v in enumerate(wobbly(27, 3, 1)))
        self.assertAlmostEqual(lines[0][1], energy, places=7)
        self.assertTrue(lines[0][0] == 27 > lines[-1][0] > 0)

    def test_npy(self):
        self.assertIn("{{30, 10},\n {50, 50}}", run("npy").stdout)
        x = save_npy(self.scratch / "x.npy", "<f4", (2, 3), [1, 4, 2, 5, 3, 6], fortran=True)
        index = save_npy(self.scratch / "i.npy", "<i4", (2, 2), [2, 0, 1, 1])
        out = self.scratch / "out.npy"
        run("npy", "gather", -1, x, index, out)
        self.assertEqual(load_floats(out), ((2, 2), False, [3, 1, 5, 5]))
        run("npy", "scatter", 1, x, index, save_npy(self.scratch / "s.npy", "<f4", (2, 2), [7, 8, 9, 10]), out)
        self.assertEqual(load_floats(out), ((2, 3), True, [8, 4, 2, 10, 7, 6]))
        before = out.read_bytes()
        failed = run("npy", "gather", 1, x, save_npy(index, "<i8", (1, 1), [3]), out, check=False)
        self.assertEqual(failed.stderr, "npy: gather: index 3 at [0, 0] is out of range for dimension 1 of size 3\n")
        self.assertEqual((failed.returncode, out.read_bytes()), (1, before))

    def test_npy_takes_narrow_types_and_wraps(self):
        out = self.scratch / "out.npy"
        index = save_npy(self.scratch / "i.npy", "|i1", (2,), [-1, 0])
        for kind, values in [("<f2", [0.5, 2, -3]), ("|b1", [False, False, True]), ("<u2", [1, 2, 65535])]:
            x = save_npy(self.scratch / "x.npy", kind, (3,), values)
            run("npy", "gather", 0, x, index, out, "--wrap")
            self.assertTrue(out.read_bytes().endswith(b"\n" + struct.pack(f"<2{CODES[kind]}", values[2], values[0])))
        self.assertIn("index -1 at [0] is out of range", run("npy", "gather", 0, x, index, out, check=False).stderr)

    def test_pagerank_prints_names_and_isolated_nodes(self):
        path = self.scratch / "edges"
        path.write_text('boss,clerk\n"Ng, A",B B\nB B,"Ng, A"\n')
        lines = run("pagerank", path, "--columns", "boss,clerk").stdout.splitlines()
        self.assertEqual(lines, ["Ng, A 5.000000000000e-01", "B B 5.000000000000e-01"])
        path.write_text("%%MatrixMarket matrix coordinate pattern symmetric\n3 3 1\n2 1\n")
        self.assert_scores(run("pagerank", path).stdout, {1: 20 / 43, 2: 20 / 43, 3: 3 / 43})

    @unittest.skipUnless((PROGRAMS / "libtorch").exists(), "needs libtorch")
    def test_libtorch(self):
        self.assertIn("agree with libtorch", run("libtorch").stdout)


unittest.main(argv=sys.argv[:1])

// The examples' file readers: files as people save them, and damaged ones.

#include <random>
#include <sstream>

#include "../examples/support/edge_list.hpp"
#include "../examples/support/npy_file.hpp"
#include "support/catch.hpp"

namespace {

example::npy_array parse_npy(const std::string& bytes) {
    std::istringstream stream(bytes);
    return example::read_npy(stream, bytes.size());
}

std::string npy_bytes(const std::string& type, std::vector<int64_t> shape, size_t data_bytes) {
    return example::npy_header({type, std::move(shape), false, {}}) + std::string(data_bytes, 'x');
}

/// Anything but a result or a std::runtime_error with a message fails the test.
void survive_mutations(const std::string& valid, const std::function<void(const std::string&)>& parse) {
    std::mt19937 random(60);
    const std::string alphabet = "0123456789 ,;()'\"\t\r\n#-<>:\xFF";
    int refused = 0;
    for (int trial = 0; trial < 3000; ++trial) {
        std::string text = valid;
        for (auto edits = 1 + random() % 3; edits > 0 && !text.empty(); --edits) {
            const size_t at = random() % text.size();
            const auto kind = random() % 5;
            if (kind == 0) text[at] = static_cast<char>(random());
            if (kind == 1) text[at] = alphabet[random() % alphabet.size()];
            if (kind == 2) text.insert(at, random() % 20, alphabet[random() % alphabet.size()]);
            if (kind == 3) text.erase(at, random() % 4);
            if (kind == 4) text.resize(at);
        }
        const std::string message = thrown<std::runtime_error>([&] { parse(text); });
        REQUIRE(!message.empty());
        refused += message == "nothing was thrown" ? 0 : 1;
    }
    CHECK((refused > 0 && refused < 3000));
}

}  // namespace

TEST_CASE("edge lists as people save them") {
    using namespace std::string_literals;
    for (const std::string& text :
         {"1 20\n3 4\n"s, "\xEF\xBB\xBF# comment\r\n1\t20\r\n\r\n3\t4"s, "source,target\r1,20\r,\r3, 4\r"s,
          "My graph\n\"a\";\"b\";w\n\"1\";\"20\";0,5\n3;4;1,5\n"s, "  1   20  # why\n% more\n3.0 +4\n"s,
          ",source,target\n0,1,20\n1,3,4\n"s, "weight target source\n9 20 1\n9 4 3\n"s,
          "%%MatrixMarket matrix\n20 20 2\n1 20\n3 4\n"s,
          "\xFF\xFE"
          "1\0 \0"
          "2\0"
          "0\0\n\0"
          "3\0 \0"
          "4\0"s}) {
        INFO(text);
        const example::edge_list edges = example::parse_edges(text);
        CHECK(edges.from == std::vector<int64_t>{1, 3});
        CHECK(edges.to == std::vector<int64_t>{20, 4});
    }
    CHECK(contains(example::parse_edges("1 2 0.5\n").notes.at(0), "line 1: only columns 1 and 2 hold nodes"));
}

TEST_CASE("what a graph file declares is obeyed") {
    const auto edges = [](const char* text, const example::edge_options& options = {}) {
        const example::edge_list list = example::parse_edges(text, options);
        const auto name = [&](int64_t id) {
            return list.names.empty() ? std::to_string(id) : list.names[static_cast<size_t>(id)];
        };
        std::string all;
        for (size_t i = 0; i < list.from.size(); ++i) all += name(list.from[i]) + ">" + name(list.to[i]) + " ";
        return list.declared_nodes > 0 ? all + "of " + std::to_string(list.declared_nodes) : all;
    };
    CHECK(edges("%%MatrixMarket matrix coordinate real symmetric\n%\n5 5 2\n1 1 0.5\n3 1 2\n") == "1>1 3>1 1>3 of 5");
    CHECK(edges("% sym positive\n% 1 4 4\n1 2 7\n", {true, {}}) == "1>2 2>1 of 4");
    CHECK(edges("Source,Target,Type\n1,2,Undirected\n2,3,Directed\n") == "1>2 2>3 2>1 ");
    CHECK(edges("total,to,from\n9,2,1\n") == "1>2 ");
    CHECK(edges("# target source\n2.0e+00 1.0e+00\n1e+05 2.000000\n") == "1>2 2>100000 ");
    CHECK(edges(",0,1\n0,7,8\n") == "7>8 ");
    CHECK(edges("\"V1\" \"V2\"\n\"1\" 7 8\n") == "7>8 ");
    CHECK(edges("id,node1,node2\n1,7,8\n") == "7>8 ");
    CHECK(edges("1 2 {}\n2 3 {'weight': 4, 'n': 5}\n") == "1>2 2>3 ");
    CHECK(edges("New York\tSt. Paul, MN\nSt. Paul, MN\tOslo\n") == "New York>St. Paul, MN St. Paul, MN>Oslo ");
    CHECK(edges("from,to\n1,2\n\"a \"\"b\"\"\",10.0.0.1\n") == "1>2 a \"b\">10.0.0.1 ");
    CHECK(edges("x,y,z\n1,2,3\n", {false, {"Z", "x"}}) == "3>1 ");
    CHECK(edges("1 2 3\n2 3\n", {false, {"2", "1"}}) == "2>1 3>2 ");
}

TEST_CASE("a bad or doubtful line gets its number and cause") {
    for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
             {"1 2\r\n\r\n3\r\n", "line 3: an edge needs 2 columns, and this has 1"},
             {"1 2\n1 x\n", "line 2: 'x' is a name among numbers"},
             {"1 2\n1.5 2\n", "line 2: '1.5' is not a node id"},
             {"1,234 5,678\n", "line 1: '234 5' is not"},
             {"1\t\t7\n", "line 1: '' is a missing value"},
             {"1 99999999999999999999\n", "line 1: '99999999999999999999' is not"},
             {"1,2\n1.23457E+11,2\n", "line 2: '1.23457E+11' is not"},
             {"1,2\n#N/A,3\n", "line 2: '#N/A' is a spreadsheet's error"},
             {"from,to\nZo\xEB,Al\n", "line 2: 'Zo?' is not UTF-8"},
             {"# nothing\n", "no line holds an edge"},
             {"1 2 3\n2 3\n",
              "line 2: this row has 2 columns, and the first has 3; name or number the two node columns with --columns "
              "A,B"},
             {"x,y,z\n1,2,3\n", "line 1: the header 'x,y,z' does not say which"},
             {"boss,clerk\nAda,Bo\n", "line 1: 'boss,clerk' may be a header or an edge"},
             {"0,1\n7,8\n", "line 1: '0,1' may be a header or an edge"},
             {"0,10,20\n1,20,30\n2,30,10\n", "line 1: the first column counts up"},
             {"%%MatrixMarket matrix\n9000000000 9000000000 1\n1 1\n",
              "line 2: 9000000000 nodes are declared, and the limit is"},
             {"%%MatrixMarket matrix\n3 3 2\n1 1\n", "declares 2 entries, and the file has 1"},
             {"%%MatrixMarket matrix\n3 3 1\n1 4\n", "line 3: '4' is not one of the declared nodes, 1 to 3"},
             {"% bip unweighted\n1 1\n", "line 1: this KONECT graph is bipartite"},
             {"c a road map\np sp 2 1\na 1 2 5\n", "line 2: this is the DIMACS format"},
             {"*Vertices 2\n", "line 1: this is the Pajek format"},
             {"\x1F\x8B\x08", "this is a gzip file"}}) {
        const std::string message = thrown<std::runtime_error>([given = text] { example::parse_edges(given); });
        INFO(message);
        CHECK(contains(message, cause));
    }
}

TEST_CASE("a bad .npy file gets its cause") {
    const auto error = [](const std::string& bytes) { return thrown<std::runtime_error>([&] { parse_npy(bytes); }); };
    CHECK(parse_npy(npy_bytes("<f4", {2, 3}, 24)).shape == std::vector<int64_t>{2, 3});
    CHECK(error(npy_bytes("<f4", {2, 3}, 23)) == "truncated: the data needs 24 bytes, and 23 are left");
    CHECK(contains(error(npy_bytes("<f8", {int64_t{1} << 50}, 8)), "truncated"));
    CHECK(contains(error(npy_bytes("<f4", {int64_t{1} << 62}, 8)), "more than 2^63 bytes"));
    CHECK(contains(error(npy_bytes("<f4", {-1}, 8)), "not a list of sizes"));
    CHECK(contains(error(npy_bytes(">f4", {1}, 4)), "big-endian"));
    CHECK(contains(error(npy_bytes("<c8", {1}, 8)), "unsupported"));
    CHECK(contains(error("PK, as a .npz starts"), "not a .npy file"));
}

TEST_CASE("mutated files give a result or a clear error") {
    survive_mutations("# graph\nfrom,to\n1,2\n\"3\",4,0.5\r\n5\t6\n", [](const std::string& text) {
        const example::edge_list edges = example::parse_edges(text);
        REQUIRE(edges.from.size() == edges.to.size());
    });
    survive_mutations(npy_bytes("<i8", {2, 3}, 48), [](const std::string& text) {
        const example::npy_array array = parse_npy(text);
        REQUIRE(std::ssize(array.bytes) == std::accumulate(array.shape.begin(), array.shape.end(),
                                                           static_cast<int64_t>(array.element_size()),
                                                           std::multiplies<>()));
    });
}

TEST_CASE("a spreadsheet's exponents, and words among numbered nodes") {
    CHECK(example::parse_edges("1E+00,2E+00\n2E+00,1.2E+01\n").to == std::vector<int64_t>{2, 12});
    CHECK(contains(thrown<std::runtime_error>([] { example::parse_edges("source,target\n1,n/a\n"); }),
                   "a missing value"));
    CHECK(contains(example::parse_edges("source,target\nid,id\n1,2\n").notes.at(0), "'id' is no number"));
}

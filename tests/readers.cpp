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
    CHECK(example::parse_edges("1 2 0.5\n").notes ==
          std::vector<std::string>{"line 1: only columns 1 and 2 are read; further columns are ignored"});
}

TEST_CASE("a bad line gets its number and cause") {
    const auto error = [](const char* text) { return thrown<std::runtime_error>([&] { example::parse_edges(text); }); };
    CHECK(error("1 2\r\n\r\n3\r\n") == "line 3: an edge needs 2 columns, and this has 1");
    CHECK(error("1 x\n") == "line 1: 'x' is not a node id: a whole number that fits in 64 bits");
    CHECK(contains(error("1 2\n1.5 2\n"), "line 2: '1.5' is not"));
    CHECK(contains(error("1,234 5,678\n"), "line 1: '234 5' is not"));
    CHECK(contains(error("1\t\t7\n"), "line 1: '' is not"));
    CHECK(contains(error("1 99999999999999999999\n"), "line 1: '99999999999999999999' is not"));
    CHECK(contains(error("1,2\n#N/A,3\n"), "line 2: '#N/A' is a spreadsheet's error"));
    CHECK(contains(error("# nothing\n"), "no line holds an edge"));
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

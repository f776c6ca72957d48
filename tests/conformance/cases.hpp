#pragma once

// Reads the conformance cases: calls with PyTorch's results, one JSON object a line.

#include <fstream>
#include <nlohmann/json.hpp>

#include "../support/catch.hpp"

namespace conformance {

using json = nlohmann::json;

template <class T>
T number(const json& value) {
    if constexpr (std::floating_point<T>)
        if (value.is_string()) return std::stod(value.get<std::string>());
    return value.get<T>();
}

/// A tensor of rank `N`; a lower rank gets leading extents of 1, which spares compiling each call for each rank.
template <class T, size_t N>
tensor<T, N> load(const json& stored) {
    std::array<size_t, N> shape{};
    shape.fill(1);
    const auto extents = stored.at("shape").get<std::vector<size_t>>();
    REQUIRE(extents.size() <= N);
    std::copy_backward(extents.begin(), extents.end(), shape.end());
    auto result = tensor<T, N>::from_shape(shape);
    for (size_t i = 0; i < result.size(); ++i) result.data()[i] = number<T>(stored["data"][i]);
    return result;
}

template <class T, size_t N>
void check_equal(const tensor<T, N>& actual, const json& stored) {
    const auto expected = load<T, N>(stored);
    REQUIRE(actual.shape() == expected.shape());
    for (size_t i = 0; i < actual.size(); ++i) {
        const T a = actual.data()[i];
        const T b = expected.data()[i];
        INFO("element " << i << ": " << a << ", not " << b);
        if constexpr (std::floating_point<T>)
            CHECK((a == b || (std::isnan(a) && std::isnan(b)) ||
                   (std::isfinite(b) && std::abs(a - b) <= 1e-12 * (1 + std::abs(b)))));
        else
            CHECK(a == b);
    }
}

struct test_case {
    json fields;

    [[nodiscard]] const json& input(const char* name) const { return fields.at("inputs").at(name); }
    [[nodiscard]] const json& subject() const {
        for (const char* name : {"input", "self", "src"})
            if (fields["inputs"].contains(name)) return input(name);
        return input("index");
    }
    [[nodiscard]] size_t rank(const char* name) const { return input(name)["shape"].size(); }
    [[nodiscard]] size_t rank() const { return subject()["shape"].size(); }
    [[nodiscard]] std::string op() const { return fields["op"]; }
    [[nodiscard]] std::string option(const char* name) const { return fields["options"].value(name, ""); }
    [[nodiscard]] bool excludes_self() const { return fields["options"].value("exclude_self", false); }
    /// Counted from the end, which leading extents do not disturb.
    [[nodiscard]] int dim() const {
        const int given = fields["dim"];
        return given < 0 ? given : given - std::max(static_cast<int>(rank()), 1);
    }

    template <class Compute>
    void expect(const Compute& compute) const {
        if (!fields.contains("error"))
            check_equal(compute(), fields["expected"]);
        else if (fields["error"] == "shape")
            CHECK_THROWS_AS(compute(), gf::shape_error);
        else
            CHECK_THROWS_AS(compute(), gf::index_error);
    }

    /// Runs the lazy form, which must leave `self` alone, and then the form in place.
    template <class T, size_t N, class Lazy, class InPlace>
    void expect_both(const Lazy& lazy, const InPlace& in_place) const {
        auto self = load<T, N>(input("self"));
        expect([&] { return gf::eval(lazy(self)); });
        check_equal(self, input("self"));
        expect([&] { return in_place(self); });
        if (fields.contains("error")) check_equal(self, input("self"));
    }

    template <class Run>
    void with_type(const Run& run) const {
        if (subject()["dtype"] == "int64")
            run(int64_t{});
        else
            run(double{});
    }

    template <class Run>
    void with_reduction(const Run& run) const {
        const std::string name = option("reduction");
        if (name == "sum") return run(gf::reduce::sum);
        if (name == "prod") return run(gf::reduce::prod);
        if (name == "mean") return run(gf::reduce::mean);
        if (name == "amax") return run(gf::reduce::amax);
        REQUIRE(name == "amin");
        run(gf::reduce::amin);
    }
};

/// Calls `run` with the first of `Ranks` that is at least `rank`.
template <size_t... Ranks, class Run>
void with_rank(size_t rank, const Run& run) {
    const bool found = ((rank <= Ranks && (run(std::integral_constant<size_t, Ranks>{}), true)) || ...);
    REQUIRE(found);
}

inline void for_each_case(const std::string& family, const std::function<void(const test_case&)>& run) {
    std::ifstream file(std::string(GATHERFUSE_CONFORMANCE_DIR) + "/" + family + ".jsonl");
    int count = 0;
    for (std::string line; std::getline(file, line); ++count) {
        const test_case next{json::parse(line)};
        INFO(next.fields["name"].get<std::string>());
        run(next);
    }
    CHECK(count > 0);
}

}  // namespace conformance

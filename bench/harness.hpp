#pragma once

// What the benchmark's cases share: inputs, registration, result checks and memory counting.

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <gatherfuse/gatherfuse.hpp>
#include <memory>
#include <random>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "memory.hpp"

namespace bench {

using std::int64_t;

template <class T, std::size_t N, xt::layout_type Layout = xt::layout_type::row_major>
using tensor = xt::xtensor<T, N, Layout>;

inline constexpr int64_t million = int64_t{1} << 20;

/// A long extent, times `--scale`.
int64_t scaled(int64_t count);

std::mt19937_64& random_bits();

/// Uniform in [0.5, 1.5).
template <class T = float, xt::layout_type Layout = xt::layout_type::row_major, std::integral... Extent>
tensor<T, sizeof...(Extent), Layout> values(Extent... extent) {
    auto result = tensor<T, sizeof...(Extent), Layout>::from_shape({static_cast<std::size_t>(extent)...});
    std::mt19937_64& bits = random_bits();
    std::generate_n(result.data(), result.size(),
                    [&] { return static_cast<T>(static_cast<double>(bits() >> 40U) * 0x1p-24 + 0.5); });
    return result;
}

/// Uniform in [0, bound).
template <class Index = int64_t, xt::layout_type Layout = xt::layout_type::row_major, std::integral... Extent>
tensor<Index, sizeof...(Extent), Layout> indices(int64_t bound, Extent... extent) {
    auto result = tensor<Index, sizeof...(Extent), Layout>::from_shape({static_cast<std::size_t>(extent)...});
    std::mt19937_64& bits = random_bits();
    std::generate_n(result.data(), result.size(),
                    [&] { return static_cast<Index>(bits() % static_cast<std::uint64_t>(bound)); });
    return result;
}

template <class... Tensors>
double bytes_of(const Tensors&... tensors) {
    return (0.0 + ... + static_cast<double>(tensors.size() * sizeof(typename Tensors::value_type)));
}

struct contender {
    std::string name;
    std::function<void()> run;
};

/// Handed to a case once its inputs exist.
class contest {
public:
    explicit contest(std::string name) : name_(std::move(name)) {}

    /// Hands the inputs to the Python peers, in the order that their functions take them.
    template <class... Tensors>
    static void share(const Tensors&... inputs) {
        int position = 0;
        (share_as("input" + std::to_string(position++), inputs), ...);
    }

    /// Checks each contender's `out` against the first one's, then times them all, on each number of threads.
    /// `traffic` is the least number of bytes that the work must move; `allowance` is the scratch that it may use.
    template <class Tensor>
    void run(Tensor& out, double traffic, double allowance, const std::vector<contender>& all) const {
        const std::vector<contender> contenders = entered(all);
        using T = typename Tensor::value_type;
        const std::vector<T> initial(out.data(), out.data() + out.size());
        std::vector<T> expected;
        for (const int threads : thread_counts()) {
            gf::set_num_threads(threads);
            std::vector<double> peaks;
            for (const contender& next : contenders) {
                std::ranges::copy(initial, out.data());
                peaks.push_back(peak_bytes_of(next.run));
                if (expected.empty()) {
                    expected.assign(out.data(), out.data() + out.size());
                    share_as("expected", out);
                }
                for (std::size_t i = 0; i < expected.size(); ++i) {
                    const auto found = static_cast<double>(out.data()[i]);
                    const auto wanted = static_cast<double>(expected[i]);
                    const double tolerance = std::is_integral_v<T> ? 0 : 1e-3 * (1e-3 + std::abs(wanted));
                    if (!(std::abs(found - wanted) <= tolerance)) mismatch(next.name, i, found, wanted);
                }
                if (peaks.size() == 1 && std::memcmp(out.data(), expected.data(), expected.size() * sizeof(T)) != 0)
                    bits_differ();
            }
            time(traffic, allowance, contenders, peaks);
        }
    }

private:
    template <class Tensor>
    static void share_as(const std::string& stem, const Tensor& values) {
        using T = typename Tensor::value_type;
        write_shared(stem,
                     (std::unsigned_integral<T> ? "uint"
                      : std::integral<T>        ? "int"
                                                : "float") +
                         std::to_string(8 * sizeof(T)),
                     values.shape(), std::as_bytes(std::span(values.data(), values.size())));
    }
    static void write_shared(const std::string& stem, const std::string& type, std::span<const std::size_t> shape,
                             std::span<const std::byte> bytes);
    static std::vector<contender> entered(std::vector<contender> contenders);
    static std::vector<int> thread_counts();
    [[noreturn]] void bits_differ() const;
    [[noreturn]] void mismatch(const std::string& who, std::size_t position, double got, double expected) const;
    void time(double traffic, double allowance, const std::vector<contender>& contenders,
              const std::vector<double>& peaks) const;

    std::string name_;
};

/// Adds a case, from a static initialiser.
struct add_case {
    add_case(const std::string& name, std::function<void(const contest&)> body) noexcept;
};

}  // namespace bench

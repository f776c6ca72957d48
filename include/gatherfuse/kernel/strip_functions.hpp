#pragma once

// The typed parts of evaluation by strips. Each works on adjacent values, and depends only on element types and on one
// function or policy, so all the expressions of a program share it.

#include "gatherfuse/core/bounds.hpp"
#include "gatherfuse/core/conversions.hpp"
#include "gatherfuse/core/functions.hpp"
#include "gatherfuse/kernel/survey.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Calls `visit(j)` for each `j` of `run`, in a form that compilers vectorise at -O2: with a fixed count, and the
/// promise that calls do not depend on each other.
template <class Visit>
GATHERFUSE_INLINE void for_each_independent(interval run, const Visit& visit) {
    for (; run.size() >= tuning::strip_alignment; run.begin += tuning::strip_alignment) {
#ifndef __clang__
#pragma GCC ivdep
#pragma GCC unroll 1
#endif
        for (int64_t j = 0; j < tuning::strip_alignment; ++j) visit(run.begin + j);
    }
#pragma GCC unroll 1
    for (int64_t j = run.begin; j < run.end; ++j) {
        asm volatile("");
        visit(j);
    }
}

template <class T>
GATHERFUSE_INLINE const T& plain_value(const T* values, int64_t j) {
    return values[j];
}
/// Compilers vectorise loads of bytes, but not of `bool`.
GATHERFUSE_INLINE bool plain_value(const bool* values, int64_t j) {
    return reinterpret_cast<const std::uint8_t*>(values)[j] != 0;
}

template <class Function, class T, class... In>
concept has_batch_form = simd_element<T> && (std::same_as<T, In> && ...) && requires(const batch<In>&... values) {
    { Function::simd(values...) } -> std::same_as<batch<T>>;
};

/// `where` of as many of the first `count` values as fill batches. Gives how many that was.
template <class T>
GATHERFUSE_INLINE int64_t select_batches([[maybe_unused]] T* out, [[maybe_unused]] int64_t count,
                                         [[maybe_unused]] const bool* conditions, [[maybe_unused]] const T* chosen,
                                         [[maybe_unused]] const T* otherwise) {
    int64_t j = 0;
    if constexpr (simd_element<T>)
        for (; j + width<T> <= count; j += width<T>)
            select_lanes(load_flags<T>(conditions + j), load_at(chosen, j), load_at(otherwise, j))
                .store_unaligned(out + j);
    return j;
}

template <class Function, class T, class... In>
GATHERFUSE_INLINE void apply_to_values(const Function& function, T* out, int64_t count, const In*... in) {
    if constexpr (has_batch_form<Function, T, In...>) {
        int64_t j = 0;
        for (; j + width<T> <= count; j += width<T>) Function::simd(load_at(in, j)...).store_unaligned(out + j);
        if (j < count) store_first(out + j, Function::simd(load_at(in, partial_batch{j, count - j})...), count - j);
    } else if constexpr (std::same_as<Function, fn::where<T>>) {
        for_each_independent({select_batches(out, count, in...), count}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
            [&](bool condition, T chosen, T otherwise)
                GATHERFUSE_INLINE_LAMBDA { out[j] = condition ? chosen : otherwise; }(plain_value(in, j)...);
        });
    } else if constexpr (std::derived_from<Function, observable_function>) {
        for (int64_t j = 0; j < count; ++j) out[j] = function(in[j]...);
    } else {
        for_each_independent({0, count},
                             [&](int64_t j) GATHERFUSE_INLINE_LAMBDA { out[j] = function(plain_value(in, j)...); });
    }
}

template <class Function, class T, class... In>
void apply_to_strip(const void* function, void* out, const void* const* operands, int64_t count) {
    [&]<size_t... I>(std::index_sequence<I...>) GATHERFUSE_INLINE_LAMBDA {
        apply_to_values(*static_cast<const Function*>(function), static_cast<T*>(out), count,
                        static_cast<const In*>(operands[I])...);
    }(std::index_sequence_for<In...>{});
}

template <class To, class From>
void convert_strip(const void* /*function*/, void* erased, const void* const* operands, int64_t count) {
    To* const out = static_cast<To*>(erased);
    const auto* const values = static_cast<const From*>(operands[0]);
    for_each_independent({convert_batches(out, values, count), count},
                         [&](int64_t j) GATHERFUSE_INLINE_LAMBDA { out[j] = convert<To>(plain_value(values, j)); });
}

/// Whether `count` adjacent indices are all in `range`.
template <integer Index>
[[gnu::noinline]] bool all_within(const Index* indices, int64_t count, interval range) {
    using bits = std::make_unsigned_t<Index>;
    if (range.size() <= 0 || std::cmp_greater(range.begin, widen(std::numeric_limits<Index>::max()))) return count == 0;
    const auto first = static_cast<bits>(range.begin);
    const auto last = static_cast<bits>(saturate<Index>(range.end - 1));
    if (first == 0 && last == std::numeric_limits<bits>::max()) return true;
    int64_t j = 0;
    if constexpr (simd_element<Index>) {
        // The sign bit of `k | (k - first) | (last - k)` is set just when k is outside [first, last].
        const batch<Index> lowest(static_cast<Index>(first));
        const batch<Index> highest(static_cast<Index>(last));
        batch<Index> signs(0);
        for (; j + width<Index> <= count; j += width<Index>) {
            const auto values = load_at(indices, j);
            signs |= values | (values - lowest) | (highest - values);
        }
        if (xsimd::any(signs < batch<Index>(0))) return false;
    }
    bits farthest = 0;
    for_each_independent({j, count}, [&](int64_t k) GATHERFUSE_INLINE_LAMBDA {
        farthest = std::max(farthest, static_cast<bits>(static_cast<bits>(indices[k]) - first));
    });
    return farthest <= static_cast<bits>(last - first);
}

template <class Bounds, integer Index>
resolved_strip resolve_strip(const void* policy, int64_t size, const void* erased, int64_t count, int64_t* keys) {
    const Bounds bounds = *static_cast<const Bounds*>(policy);
    const auto* const indices = static_cast<const Index*>(erased);
    bool unchanged = std::same_as<Bounds, unchecked_bounds> || all_within(indices, count, {0, size});
    if constexpr (requires { bounds.ignored; }) unchanged = unchanged && !within(bounds.ignored, size);
    if (unchanged) {
        if constexpr (std::same_as<Index, int64_t>) return {indices, false};
        convert_strip<int64_t, Index>(nullptr, keys, &erased, count);
        return {keys, false};
    }
    if constexpr ((std::same_as<Bounds, periodic_bounds> || std::same_as<Bounds, wrap_bounds>) &&
                  std::is_signed_v<Index>) {
        // Most indices are within one period of the range, and moving those takes neither a branch nor a division.
        const int64_t above = std::same_as<Bounds, periodic_bounds> ? size : 0;
        for_each_independent({0, count}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
            const int64_t index = indices[j];  // NOLINT(bugprone-signed-char-misuse)
            keys[j] = index + (index < 0 ? size : 0) - (index >= size ? above : 0);
        });
        if (all_within(keys, count, {0, size})) return {keys, false};
    }
    const auto resolve = [&](int64_t j) GATHERFUSE_INLINE_LAMBDA { keys[j] = bounds.resolve(indices[j], size); };
    if constexpr (Bounds::fails)
        for (int64_t j = 0; j < count; ++j) resolve(j);
    else
        for_each_independent({0, count}, resolve);
    return {keys, Bounds::drops};
}

/// Copies `rows` rows of `columns` values, but writes `filler` in those whose key is negative.
template <class T>
void fill_dropped(const void* filler, void* erased, const void* erased_values, const int64_t* keys, int64_t rows,
                  int64_t columns) {
    const T absent = *static_cast<const T*>(filler);
    T* out = static_cast<T*>(erased);
    const auto* values = static_cast<const T*>(erased_values);
    if (columns == 1)
        return for_each_independent({0, rows}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
            const T present = values[j];
            out[j] = keys[j] < 0 ? absent : present;
        });
    std::memcpy(erased, values, static_cast<size_t>(rows * columns) * sizeof(T));
    for (int64_t row = 0; row < rows; ++row)
        if (keys[row] < 0) std::fill_n(out + row * columns, columns, absent);
}

/// Evaluates a kernel one point at a time. Operand `v` holds the values of variable `v`.
template <class Kernel, size_t V>
void evaluate_points(const void* kernel, void* out, const void* const* operands, int64_t count) {
    for (int64_t j = 0; j < count; ++j) {
        point<V> at;
        for (size_t v = 0; v != V; ++v) at[v] = static_cast<const int64_t*>(operands[v])[j];
        static_cast<value_t<Kernel>*>(out)[j] = static_cast<const Kernel*>(kernel)->value(at);
    }
}

struct bad_index {
    int64_t position;
    std::string value;
};

/// The first of `count` indices that the policy does not accept for a dimension of this `size`.
template <class Bounds, integer Index>
std::optional<bad_index> find_bad_index(const void* bounds, int64_t size, const void* erased, int64_t count) {
    const auto* const indices = static_cast<const Index*>(erased);
    if (all_within(indices, count, {0, size})) return std::nullopt;
    for (int64_t j = 0; j < count; ++j)
        if (!static_cast<const Bounds*>(bounds)->accepts(indices[j], size))
            return bad_index{j, message(widen(indices[j]))};
    return std::nullopt;
}

using scan_function = std::optional<bad_index> (*)(const void* bounds, int64_t size, const void* indices,
                                                   int64_t count);

}  // namespace gf::inline GATHERFUSE_BUILD::detail

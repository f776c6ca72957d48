#pragma once

// The typed parts of evaluation by strips. Each works on adjacent values, and depends only on element types and on one
// function or policy, so all the expressions of a program share it.

#include "gatherfuse/core/bounds.hpp"
#include "gatherfuse/core/conversions.hpp"
#include "gatherfuse/core/functions.hpp"
#include "gatherfuse/kernel/complex_strips.hpp"
#include "gatherfuse/kernel/power_strips.hpp"
#include "gatherfuse/kernel/quotients.hpp"
#include "gatherfuse/kernel/survey.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// `for_each_independent` over values of those types. Compilers use only registers that the narrowest of them fills.
template <class... T, class Visit>
GATHERFUSE_INLINE void for_each_value(interval run, const Visit& visit) {
    constexpr int64_t count = width<float> * int64_t{sizeof(float)} / std::min({int64_t{sizeof(T)}...});
    if constexpr (count > tuning::strip_alignment)
        for_each_independent<count, tuning::strip_alignment>(run, visit);
    else
        for_each_independent(run, visit);
}

template <class T>
GATHERFUSE_INLINE const T& plain_value(const T* values, int64_t j) {
    return values[j];
}
/// Compilers vectorise loads of bytes, but not of `bool`.
GATHERFUSE_INLINE bool plain_value(const bool* values, int64_t j) {
    return reinterpret_cast<const std::uint8_t*>(values)[j] != 0;
}

/// How many of some adjacent flags are set.
inline int64_t count_flags(const bool* flags, int64_t length) {
    constexpr int64_t size = sizeof(uint64_t);
    int64_t count = 0;
    int64_t j = 0;
    while (j + size <= length) {
        // So few words can be added without a carry between their bytes. One product then adds those up.
        const int64_t words = std::min(tuning::strip_alignment, (length - j) / size);
        uint64_t sums = 0;
        for_each_independent({0, words}, [&](int64_t k) GATHERFUSE_INLINE_LAMBDA {
            sums += load_vector<uint64_t>(flags + j + k * size);
        });
        count += static_cast<int64_t>(sums * (UINT64_MAX / 255) >> 56U);
        j += words * size;
    }
    for_each_scalar({j, length}, [&](int64_t k) GATHERFUSE_INLINE_LAMBDA { count += flags[k] ? 1 : 0; });
    return count;
}

template <class Function, class T, class... In>
concept has_batch_form =
    simd_element<T> && (std::same_as<T, In> && ...) && requires(const Function& function, const batch<In>&... values) {
        { function.simd(values...) } -> std::same_as<batch<T>>;
    };

/// `where` of as many of the first `count` values as fill batches. Gives how many that was.
template <class T>
GATHERFUSE_INLINE int64_t select_batches([[maybe_unused]] T* out, [[maybe_unused]] int64_t count,
                                         [[maybe_unused]] const bool* conditions, [[maybe_unused]] const T* chosen,
                                         [[maybe_unused]] const T* otherwise) {
    int64_t j = 0;
    if constexpr (simd_element<T>)
        for (; j + width<T> <= count; j += width<T>)
            select_lanes(load_flags<T>(conditions, j), load_at(chosen, j), load_at(otherwise, j))
                .store_unaligned(out + j);
    return j;
}

/// `where` of what is no number to a compiler, such as 16-bit floats and structs. It would branch on each condition.
template <class T>
GATHERFUSE_INLINE void select_objects(T* out, int64_t count, const bool* conditions, const T* chosen,
                                      const T* otherwise) {
    if constexpr (sizeof(T) == sizeof(std::uint16_t)) {
        for_each_value<bool>({0, count}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
            const auto first = load_vector<std::uint16_t>(chosen + j);
            const auto second = load_vector<std::uint16_t>(otherwise + j);
            const std::uint16_t bits = plain_value(conditions, j) ? first : second;
            std::memcpy(static_cast<void*>(out + j), &bits, sizeof bits);
        });
    } else {
        const std::array both{otherwise, chosen};
        for_each_scalar({0, count},
                        [&](int64_t j) GATHERFUSE_INLINE_LAMBDA { out[j] = both.data()[conditions[j] ? 1 : 0][j]; });
    }
}

template <class Function, class T, class... In>
GATHERFUSE_INLINE void apply_to_values(const Function& function, T* out, int64_t count, const In*... in) {
    if constexpr (has_batch_form<Function, T, In...>) {
        int64_t j = 0;
        if constexpr (std::derived_from<Function, fn::pow>) j = raise_batches(out, count, in...);
        for (; j + width<T> <= count; j += width<T>) function.simd(load_at(in, j)...).store_unaligned(out + j);
        if (j < count) store_first(out + j, function.simd(load_at(in, partial_batch{j, count - j})...), count - j);
    } else if constexpr (complex_in_batches<T> && std::derived_from<Function, fn::multiplies> &&
                         (std::same_as<T, In> && ...)) {
        multiply_complex(out, count, in...);
    } else if constexpr (complex_in_batches<T> && (std::same_as<T, In> && ...) &&
                         (std::derived_from<Function, fn::plus> || std::derived_from<Function, fn::minus>)) {
        apply_to_values(function, reinterpret_cast<real_t<T>*>(out), 2 * count, parts_of(in)...);
    } else if constexpr (std::same_as<Function, fn::where<T>> && (half_precision<T> || !std::is_arithmetic_v<T>)) {
        select_objects(out, count, in...);
    } else if constexpr (std::same_as<Function, fn::where<T>>) {
        const auto select = [](bool condition, T chosen, T otherwise) GATHERFUSE_INLINE_LAMBDA {
            if constexpr (std::same_as<T, bool>)
                return static_cast<bool>(otherwise ^ (condition & (chosen ^ otherwise)));
            else
                return condition ? chosen : otherwise;
        };
        for_each_value<T, In...>({select_batches(out, count, in...), count},
                                 [&](int64_t j) GATHERFUSE_INLINE_LAMBDA { out[j] = select(plain_value(in, j)...); });
    } else if constexpr (std::derived_from<Function, observable_function> || divides_integers<Function, T>) {
        if constexpr (divides_integers<Function, T>)
            if (divided_in_batches<Function>(out, count, in...)) return;
        int64_t j = 0;
        if constexpr (std::derived_from<Function, fn::pow> && integer<T>) j = raise_batches(out, count, in...);
        for (; j < count; ++j) out[j] = function(in[j]...);
    } else {
        for_each_value<T, In...>({0, count},
                                 [&](int64_t j) GATHERFUSE_INLINE_LAMBDA { out[j] = function(plain_value(in, j)...); });
    }
}

template <class Function, class T, class... In>
[[GATHERFUSE_APART]] void apply_to_strip(const void* function, void* out, const void* const* operands, int64_t count) {
    [&]<size_t... I>(std::index_sequence<I...>) GATHERFUSE_INLINE_LAMBDA {
        // The settings of a copy stay in registers. As far as a compiler knows, any store may change the original's.
        const std::conditional_t<has_batch_form<Function, T, In...>, Function, const Function&> own =
            *static_cast<const Function*>(function);
        apply_to_values(own, static_cast<T*>(out), count, static_cast<const In*>(operands[I])...);
    }(std::index_sequence_for<In...>{});
}

/// The same for a function given to `map`, in a form that compilers can vectorise. They may then round the last few
/// values of a strip in another way than the rest.
template <class Function, class T, class... In>
void map_batches(const void* erased, void* out, const void* const* operands, int64_t count) {
    [&]<size_t... I>(std::index_sequence<I...>) GATHERFUSE_INLINE_LAMBDA {
        const Function& user = *static_cast<const Function*>(erased);
        int64_t j = 0;
        for (std::array<T, tuning::strip_alignment> held; j + tuning::strip_alignment <= count;
             j += tuning::strip_alignment) {
#ifndef __clang__
#pragma GCC unroll 1
#endif
            for (int64_t k = 0; k < tuning::strip_alignment; ++k)
                held.data()[k] = user.function(plain_value(static_cast<const In*>(operands[I]), j + k)...);
            std::memcpy(static_cast<T*>(out) + j, held.data(), sizeof held);
        }
        const std::array<const void*, sizeof...(In)> rest{static_cast<const In*>(operands[I]) + j...};
        apply_to_strip<Function, T, In...>(erased, static_cast<T*>(out) + j, rest.data(), count - j);
    }(std::index_sequence_for<In...>{});
}

template <class To, class From>
[[GATHERFUSE_APART]] void convert_strip(const void* /*function*/, void* erased, const void* const* operands,
                                        int64_t count) {
    To* const out = static_cast<To*>(erased);
    const auto* const values = static_cast<const From*>(operands[0]);
    const auto convert_one = [&](int64_t j) GATHERFUSE_INLINE_LAMBDA { out[j] = convert<To>(plain_value(values, j)); };
    if constexpr (!converts_in_batches<To, From>)
        for_each_value<To, From>({0, count}, convert_one);
    else if (!convert_batches(out, values, count))
        for_each_scalar({0, count}, convert_one);
}

/// Makes one offset of positions along two dimensions.
struct position_sum {
    int64_t first_stride;
    int64_t second_stride;

    int64_t operator()(int64_t first, int64_t second) const { return first * first_stride + second * second_stride; }
    template <simd_element T>
    [[nodiscard]] GATHERFUSE_INLINE batch<T> simd(const batch<T>& first, const batch<T>& second) const {
        const auto scaled = [](const batch<T>& positions, int64_t stride) GATHERFUSE_INLINE_LAMBDA {
            return stride == 1 ? positions : wrapping_products(positions, batch<T>(stride));
        };
        return scaled(first, first_stride) + scaled(second, second_stride);
    }
};

/// Whether `count` adjacent indices are all in `range`.
template <integer Index>
[[GATHERFUSE_APART]] bool all_within(const Index* indices, int64_t count, interval range) {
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
        // After the first batch, none straddles two cache lines, and the last overlaps the one before.
        const int64_t last_batch = count - width<Index>;
        const auto take = [&](int64_t at) GATHERFUSE_INLINE_LAMBDA {
            const auto values = load_at(indices, at);
            signs |= values | (values - lowest) | (highest - values);
        };
        if (last_batch >= 0) {
            take(0);
            for (j = elements_before_line(indices) % width<Index>; j < last_batch; j += width<Index>) take(j);
            take(last_batch);
            j = count;
        }
        if (xsimd::any(signs < batch<Index>(0))) return false;
    }
    bits farthest = 0;
    const auto measure = [&](int64_t k) GATHERFUSE_INLINE_LAMBDA {
        farthest = std::max(farthest, static_cast<bits>(static_cast<bits>(indices[k]) - first));
    };
    if constexpr (sizeof(Index) < 4)
        for_each_independent<tuning::narrow_index_piece, tuning::strip_alignment>({j, count}, measure);
    else
        for_each_independent({j, count}, measure);
    return farthest <= static_cast<bits>(last - first);
}

/// Makes keys of a batch or more of indices, in one pass, and gives whether all are in range. If it `Wraps`, it first
/// adds `size` to those below the range and takes `period` from those above it, which spares most a division.
/// Twice the size must then fit in an `Index`.
template <bool Wraps, class Index>
[[GATHERFUSE_APART]] bool became_keys(const Index* indices, int64_t count, Index size, Index period, int64_t* keys) {
    const batch<Index> last(size - 1);
    batch<Index> signs(0);
    const auto take = [&](int64_t at) GATHERFUSE_INLINE_LAMBDA {
        batch<Index> values = load_at(indices, at);
        if constexpr (Wraps && sizeof(Index) == 4) {
            // Read without a sign, the one of these that is in range is the least.
            using bits = vector_t<std::uint32_t, batch<Index>::size>;
            const auto given = bits(values.data);
            const bits raised = given + static_cast<std::uint32_t>(size);
            const bits lowered = given - static_cast<std::uint32_t>(period);
            const bits moved = raised < lowered ? raised : lowered;
            values = decltype(values.data)(given < moved ? given : moved);
        } else if constexpr (Wraps) {
            constexpr int sign = std::numeric_limits<Index>::digits;
            values += (batch<Index>(size) & (values >> sign)) - (batch<Index>(period) & ((last - values) >> sign));
        }
        signs |= values | (last - values);
        if constexpr (sizeof(Index) == sizeof *keys) {
            values.store_unaligned(keys + at);
        } else {
            const lanes<Index> narrow = lanes_of(values);
            for (const int64_t half : {int64_t{0}, width<int64_t>})
                load_widened<int64_t>(Wraps ? narrow.data() : indices + at, half).store_unaligned(keys + at + half);
        }
    };
    for (int64_t j = 0; j < count - width<Index>; j += width<Index>) take(j);
    take(count - width<Index>);
    return !xsimd::any(signs < batch<Index>(0));
}

template <class Bounds, integer Index>
[[GATHERFUSE_APART]] resolved_strip resolve_strip(const void* policy, int64_t size, const void* erased, int64_t count,
                                                  int64_t* keys) {
    const Bounds bounds = *static_cast<const Bounds*>(policy);
    const auto* const indices = static_cast<const Index*>(erased);
    constexpr bool checks = !std::same_as<Bounds, unchecked_bounds>;
    constexpr bool is_periodic = std::same_as<Bounds, periodic_bounds>;
    constexpr bool wraps = is_periodic || std::same_as<Bounds, wrap_bounds>;
    bool keeps_range = true;
    if constexpr (requires { bounds.ignored; }) keeps_range = !within(bounds.ignored, size);
    // An unsigned index that is in range has the bits of the signed one. Only a signed one can count from the end.
    using word = std::make_signed_t<Index>;
    constexpr bool counts_back = wraps && std::is_signed_v<Index>;
    [[maybe_unused]] const auto* const words = static_cast<const word*>(erased);
    if constexpr (std::same_as<word, int64_t>)
        if (!checks || (keeps_range && all_within(words, count, {0, size}))) return {words, false};
    if constexpr (simd_element<int64_t> &&
                  (std::same_as<word, int64_t> ? counts_back : std::same_as<word, std::int32_t> && checks)) {
        if (const auto limit = static_cast<word>(size);
            keeps_range && count >= width<word> && size <= std::numeric_limits<word>::max() / (counts_back ? 2 : 1) &&
            became_keys<counts_back>(words, count, limit, is_periodic ? limit : word{0}, keys))
            return {keys, false};
    } else if constexpr (!std::same_as<word, int64_t>) {
        if (!checks || (keeps_range && all_within(indices, count, {0, size}))) {
            convert_strip<int64_t, Index>(nullptr, keys, &erased, count);
            return {keys, false};
        }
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
[[GATHERFUSE_APART]] void fill_dropped(const void* filler, void* erased, const void* erased_values, const int64_t* keys,
                                       int64_t rows, int64_t columns) {
    const T absent = *static_cast<const T*>(filler);
    T* out = static_cast<T*>(erased);
    const auto* values = static_cast<const T*>(erased_values);
    if (columns == 1)
        return for_each_independent({0, rows}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
            const T present = values[j];
            out[j] = keys[j] < 0 ? absent : present;
        });
    std::memcpy(erased, values, static_cast<size_t>(rows * columns) * sizeof(T));
    for (int64_t first = 0; first < rows; first += tuning::strip_alignment) {
        const interval few{first, std::min(rows, first + tuning::strip_alignment)};
        int64_t signs = 0;
        for_each_independent(few, [&](int64_t row) GATHERFUSE_INLINE_LAMBDA { signs |= keys[row]; });
        for (int64_t row = first; signs < 0 && row < few.end; ++row)
            if (keys[row] < 0)
                for_each_scalar({0, columns},
                                [&](int64_t j) GATHERFUSE_INLINE_LAMBDA { out[row * columns + j] = absent; });
    }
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
    /// Negative if there is none.
    int64_t position = -1;
    std::string value;
};

/// The first of `count` indices that the policy does not accept for a dimension of this `size`.
template <class Bounds, integer Index>
[[GATHERFUSE_APART]] bad_index find_bad_index(const void* bounds, int64_t size, const void* erased, int64_t count) {
    const auto* const indices = static_cast<const Index*>(erased);
    if (all_within(indices, count, {0, size})) return {};
    for (int64_t j = 0; j < count; ++j)
        if (!static_cast<const Bounds*>(bounds)->accepts(indices[j], size))
            return bad_index{j, message(widen(indices[j]))};
    return {};
}

using scan_function = bad_index (*)(const void* bounds, int64_t size, const void* indices, int64_t count);

}  // namespace gf::inline GATHERFUSE_BUILD::detail

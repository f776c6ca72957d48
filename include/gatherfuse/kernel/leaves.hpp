#pragma once

#include "gatherfuse/core/word_registers.hpp"
#include "gatherfuse/kernel/survey.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class T>
struct constant_kernel {
    using value_type = T;
    static constexpr variable_set uses = 0;
    static constexpr unsigned traits = 0;
    static constexpr size_t leaves = 0;
    static constexpr size_t nodes = 1;
    T constant;

    void survey(surveyor& found, const reached& /*through*/) {
        found.add_constant(static_cast<const void*>(&constant), sizeof(T));
    }

    template <size_t V>
    [[nodiscard]] GATHERFUSE_INLINE T value(const point<V>& /*at*/) const {
        return constant;
    }
    template <size_t Inner, prefetch_request Request, size_t V>
    void prefetch(const point<V>& /*at*/, interval /*run*/) const {}
};

/// The address of an xtensor expression that is read element by element, and the memory that it may touch.
template <class E>
struct opaque_kernel : constant_kernel<const E*> {
    static constexpr size_t leaves = 1;
    byte_range memory;

    void survey(surveyor& found, const reached& through) {
        found.add_memory(memory, through);
        constant_kernel<const E*>::survey(found, through);
    }
};

/// The sum of `at` times `strides` over some `Variables`. As `uint64_t` it serves positions that may be far out of
/// range.
template <variable_set Variables, class Sum = int64_t, size_t V>
GATHERFUSE_INLINE Sum dot([[maybe_unused]] const point<V>& at, [[maybe_unused]] const point<V>& strides) {
    constexpr variable_set counted = Variables & (bit(V) - 1);
    if constexpr (counted == 0) {
        return 0;
    } else {
        constexpr auto last = static_cast<size_t>(std::bit_width(counted) - 1);
        return dot<(counted & ~bit(last)), Sum>(at, strides) +
               static_cast<Sum>(nth_of<last>(at)) * static_cast<Sum>(nth_of<last>(strides));
    }
}

template <variable_set Variables, size_t N>
inline constexpr size_t nth_variable = nth_variable<Variables&(Variables - 1), N - 1>;
template <variable_set Variables>
inline constexpr size_t nth_variable<Variables, 0> = std::countr_zero(Variables);

/// The part of an offset that varies along a row.
template <size_t Inner, variable_set Varying, variable_set Uses>
struct row_offset {
    static constexpr variable_set picked_variables = Uses & Varying & ~bit(Inner);
    static constexpr bool steps = (Uses & bit(Inner)) != 0;
    static constexpr bool picks = picked_variables != 0;
    /// The offset is just the counter, or just one picked position.
    static constexpr bool unit = (Varying & unit_steps) != 0 && std::has_single_bit(Uses & Varying);
    struct none {};
    int64_t step;
    [[no_unique_address]] std::conditional_t<picks, extents<static_cast<size_t>(std::popcount(picked_variables))>, none>
        slot_strides;

    template <size_t V>
    GATHERFUSE_INLINE static row_offset of(const point<V>& strides) {
        return [&]<size_t... I>(std::index_sequence<I...>) GATHERFUSE_INLINE_LAMBDA {
            return row_offset{nth_of<Inner>(strides), {nth_of<nth_variable<picked_variables, I>>(strides)...}};
        }(std::make_index_sequence<static_cast<size_t>(std::popcount(picked_variables))>{});
    }

    template <class... Picked>
    [[nodiscard]] GATHERFUSE_INLINE int64_t at(int64_t j, Picked... picked) const {
        const int64_t offset = !steps ? 0 : unit ? j : j * step;
        if constexpr (picks)
            return offset + picked_part<0>(picked...);
        else
            return offset;
    }

private:
    template <size_t Argument, class... Rest>
    [[nodiscard]] GATHERFUSE_INLINE int64_t picked_part(int64_t position, Rest... rest) const {
        constexpr variable_set slot = bit(nth_variable<(Varying & ~bit(Inner)), Argument>);
        int64_t offset = 0;
        if constexpr ((picked_variables & slot) != 0)
            offset = unit ? position : position * nth_of<std::popcount(picked_variables & (slot - 1))>(slot_strides);
        if constexpr (sizeof...(Rest) > 0) offset += picked_part<Argument + 1>(rest...);
        return offset;
    }
};

template <class Offset>
struct affine_reader {
    using value_type = int64_t;
    template <class Lane>
    static constexpr bool native = false;
    int64_t origin;
    Offset offset;

    template <class... Picked>
    [[nodiscard]] GATHERFUSE_INLINE int64_t at(int64_t j, Picked... picked) const {
        return origin + offset.at(j, picked...);
    }
    static void prefetch(int64_t /*j*/, int64_t /*count*/) {}
};

/// A linear function of the variables.
template <size_t V, variable_set Uses>
struct affine_kernel {
    using value_type = int64_t;
    static constexpr variable_set uses = Uses;
    static constexpr unsigned traits = has::affine;
    static constexpr size_t leaves = 1;
    static constexpr size_t nodes = 1;
    int64_t origin;
    point<V> strides;

    void survey(surveyor& found, const reached& through) {
        found.add_affine(strides.data(), V, Uses, &origin, through);
    }

    [[nodiscard]] GATHERFUSE_INLINE int64_t value(const point<V>& at) const { return origin + dot<Uses>(at, strides); }

    template <size_t Inner, variable_set Varying>
    [[nodiscard]] GATHERFUSE_INLINE auto reader(const point<V>& at, interval /*run*/) const {
        using offset = row_offset<Inner, Varying & ~unit_steps, Uses>;
        return affine_reader<offset>{origin + dot<(Uses & ~Varying)>(at, strides), offset::of(strides)};
    }
    template <size_t Inner, variable_set Varying>
    [[nodiscard]] static bool dense() {
        return true;
    }
    template <size_t Inner, prefetch_request Request>
    void prefetch(const point<V>& /*at*/, interval /*run*/) const {}
};

struct slot_reader {
    using value_type = int64_t;
    template <class Lane>
    static constexpr bool native = false;

    [[nodiscard]] GATHERFUSE_INLINE static int64_t at(int64_t /*j*/, int64_t position) { return position; }
};

/// The position that the only gather above it picked: a scatter's key.
template <size_t Slot>
struct slot_kernel {
    using value_type = int64_t;
    static constexpr variable_set uses = bit(Slot);
    static constexpr unsigned traits = 0;
    static constexpr size_t leaves = 0;
    static constexpr size_t nodes = 0;

    [[nodiscard]] GATHERFUSE_INLINE static int64_t value(const point<Slot + 1>& at) { return at[Slot]; }
    template <size_t Inner, variable_set Varying>
    [[nodiscard]] static slot_reader reader(const point<Slot + 1>& /*at*/, interval /*run*/) {
        return {};
    }
    template <size_t Inner, variable_set Varying>
    [[nodiscard]] static bool dense() {
        return true;
    }
};

/// An operand that broadcasts at run time, such as weights of shape [n, 1], keeps its loop on SIMD at the price of a
/// branch.
template <class T, class Offset>
struct load_reader {
    using value_type = T;
    template <class Lane>
    static constexpr bool native =
        (std::same_as<Lane, T> || widens_to<T, Lane> || loads_flags<T, Lane>) && !Offset::picks;
    const T* data;
    Offset offset;

    template <class... Picked>
    [[nodiscard]] GATHERFUSE_INLINE T at(int64_t j, Picked... picked) const {
        return data[offset.at(j, picked...)];
    }
    template <class Lane, class... Picked>
    [[nodiscard]] GATHERFUSE_INLINE auto simd(auto j, const Picked&... /*picked*/) const {
        if constexpr (!Offset::unit)
            if (offset.step == 0) [[unlikely]]
                return repeated<Lane>(*data);
        return load_as<Lane>(data, j);
    }
#ifdef __AVX2__
    template <class Lane>
    [[nodiscard]] GATHERFUSE_INLINE batch<Lane> simd(spaced_batch j) const {
        return load_spaced<Lane>(data, offset.step, j);
    }
#endif
    GATHERFUSE_INLINE void prefetch([[maybe_unused]] int64_t j, [[maybe_unused]] int64_t count) const {
        if constexpr (!Offset::picks) {
            if (Offset::unit || offset.step == 1) [[likely]]
                prefetch_row(data + j, count * int64_t{sizeof(T)});
            else
                prefetch_line(data + j * offset.step);
        }
    }
};

/// Elements in memory, at a linear function of the variables.
template <class T, size_t V, variable_set Uses>
struct load_kernel {
    using value_type = T;
    static constexpr variable_set uses = Uses;
    static constexpr unsigned traits = has::memory;
    static constexpr size_t leaves = 1;
    static constexpr size_t nodes = 1;
    const T* data;
    point<V> strides;
    leaf_origin origin;

    void survey(surveyor& found, const reached& through) {
        found.add_load(strides.data(), V, Uses, static_cast<void*>(&data), sizeof(T), origin, through);
    }

    [[nodiscard]] GATHERFUSE_INLINE T value(const point<V>& at) const { return data[dot<Uses>(at, strides)]; }

    template <size_t Inner, variable_set Varying>
    [[nodiscard]] GATHERFUSE_INLINE auto reader(const point<V>& at, interval /*run*/) const {
        using offset = row_offset<Inner, Varying, Uses>;
        return load_reader<T, offset>{data + dot<(Uses & ~Varying)>(at, strides), offset::of(strides)};
    }

    template <size_t Inner, variable_set Varying>
    [[nodiscard]] GATHERFUSE_INLINE bool dense() const {
        using offset = row_offset<Inner, Varying, Uses>;
        if constexpr (offset::unit) return nth_of<nth_variable<(Uses & Varying), 0>>(strides) == 1;
        return offset::picks || nth_of<Inner>(strides) == 1 || nth_of<Inner>(strides) == 0;
    }

    template <size_t Inner, prefetch_request Request>
    GATHERFUSE_INLINE void prefetch(const point<V>& at, interval run) const {
        constexpr bool is_row = (Uses & bit(Inner)) != 0;
        constexpr bool jumps = (Uses & Request.jumping) != 0;
        if constexpr (Request.spaced) {
            if constexpr (is_row && !std::has_single_bit(Uses)) {
                const T* const first =
                    data + dot<(Uses & ~bit(Inner))>(at, strides) + run.begin * nth_of<Inner>(strides);
                // A window's own rows are being read already, so this goes at least to the next row of results.
                const int64_t ahead = std::clamp(nth_of<Inner - 1>(strides) * int64_t{sizeof(T)},
                                                 tuning::narrow_ahead_bytes, tuning::first_cache_bytes);
                for (int64_t bytes = 0; bytes < 2 * width<float> * int64_t{sizeof(float)}; bytes += tuning::cache_line)
                    prefetch_line(displaced(first, ahead + bytes));
            }
        } else if constexpr (Request.streams) {
            if constexpr (is_row && !std::has_single_bit(Uses))
                prefetch_line(displaced(data + dot<(Uses & ~bit(Inner))>(at, strides), tuning::narrow_ahead_bytes));
        } else if constexpr (Request.addresses ? jumps && !is_row : (jumps && is_row) || (Uses & Request.picked) != 0) {
            [[maybe_unused]] constexpr int64_t size = sizeof(T);
            const std::byte* const row =
                displaced(data, static_cast<int64_t>(dot<(Uses & ~bit(Inner)), uint64_t>(at, strides) * sizeof(T)));
            // Weights of shape [n, 1] would ask for their neighbours' lines too. A picked row is seldom like that.
            [[maybe_unused]] constexpr bool is_unit = Request.dense && (Uses & Request.picked) != 0;
            if constexpr (!is_row)
                prefetch_line(row);
            else if (Request.shuffled && nth_of<Inner>(strides) == 1)
                prefetch_bytes(row, run.size() * size);
            else if (!is_unit && nth_of<Inner>(strides) != 1)
                prefetch_line(displaced(row, run.begin * nth_of<Inner>(strides) * size));
            else if (Request.tile_columns * size >= tuning::shortest_followed_row_bytes &&
                     run.size() * size >= tuning::shortest_followed_row_bytes &&
                     origin.memory.size() > tuning::least_followed_table_bytes)
                prefetch_line(displaced(row, run.begin * size));
            else if constexpr (Request.tile_columns > 0)
                prefetch_tile<Request.tile_columns * size>(displaced(row, run.begin * size), run.size() * size);
            else
                prefetch_row(displaced(row, run.begin * size), loaded_count<T>(run.size()) * size);
        }
    }
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail

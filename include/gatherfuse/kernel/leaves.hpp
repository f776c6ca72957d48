#pragma once

#include "gatherfuse/kernel/kernel.hpp"

namespace gf::detail {

template <class T>
struct constant_kernel {
    using value_type = T;
    static constexpr variable_set uses = 0;
    static constexpr unsigned traits = 0;
    T constant;

    template <size_t V>
    [[nodiscard]] GATHERFUSE_INLINE T value(const point<V>& /*at*/) const {
        return constant;
    }
    template <size_t Inner, wanted Wanted, size_t V>
    void prefetch(const point<V>& /*at*/, interval /*run*/) const {}
};

template <variable_set Variables, size_t V>
GATHERFUSE_INLINE int64_t dot(const point<V>& at, const point<V>& strides) {
    int64_t sum = 0;
    unrolled<V>([&](size_t v) {
        if ((Variables & bit(v)) != 0) sum += at[v] * strides[v];
    });
    return sum;
}

/// The part of an offset that varies along a row.
template <size_t Inner, variable_set Varying, variable_set Uses, size_t V>
struct row_offset {
    static constexpr bool steps = (Uses & bit(Inner)) != 0;
    static constexpr bool picks = (Uses & Varying & ~bit(Inner)) != 0;
    point<V> strides;

    template <bool UnitStep, class... Picked>
    [[nodiscard]] GATHERFUSE_INLINE int64_t at(int64_t j, Picked... picked) const {
        int64_t offset = 0;
        if constexpr (steps) offset = UnitStep ? j : j * strides[Inner];
        [&]<size_t... I>(std::index_sequence<I...>) GATHERFUSE_INLINE_LAMBDA {
            ((offset += (Uses & bit(variable_of<I>)) != 0 ? picked * strides[variable_of<I>] : 0), ...);
        }(std::index_sequence_for<Picked...>{});
        return offset;
    }

private:
    template <size_t Argument>
    static constexpr size_t variable_of = [] {
        variable_set rest = Varying & ~bit(Inner);
        for (size_t i = 0; i != Argument; ++i) rest &= rest - 1;
        return static_cast<size_t>(std::countr_zero(rest));
    }();
};

template <class Offset>
struct ramp_reader {
    using value_type = int64_t;
    template <class Lane>
    static constexpr bool native = false;
    int64_t origin;
    Offset offset;

    template <bool Dense, class... Picked>
    [[nodiscard]] GATHERFUSE_INLINE int64_t at(int64_t j, Picked... picked) const {
        return origin + offset.template at<false>(j, picked...);
    }
};

/// A linear function of the variables.
template <size_t V, variable_set Uses>
struct ramp_kernel {
    using value_type = int64_t;
    static constexpr variable_set uses = Uses;
    static constexpr unsigned traits = 0;
    int64_t origin;
    point<V> strides;

    [[nodiscard]] GATHERFUSE_INLINE int64_t value(const point<V>& at) const { return origin + dot<Uses>(at, strides); }

    template <size_t Inner, variable_set Varying>
    [[nodiscard]] GATHERFUSE_INLINE auto reader(const point<V>& at, interval /*run*/) const {
        return ramp_reader<row_offset<Inner, Varying, Uses, V>>{origin + dot<Uses & ~Varying>(at, strides), {strides}};
    }
    template <size_t Inner, variable_set Varying>
    [[nodiscard]] static bool dense() {
        return true;
    }
    template <size_t Inner, wanted Wanted>
    void prefetch(const point<V>& /*at*/, interval /*run*/) const {}
};

/// A floating operand that broadcasts at run time, such as weights of shape [n, 1], keeps its loop on SIMD at
/// the price of a branch. Integers are mostly indices, read lane by lane, where a known step matters more.
template <class T>
inline constexpr bool may_repeat = std::floating_point<T>;

template <class T, size_t Inner, class Offset>
struct load_reader {
    using value_type = T;
    template <class Lane>
    static constexpr bool native = std::same_as<Lane, T> && !Offset::picks;
    const T* data;
    Offset offset;

    template <bool Dense, class... Picked>
    [[nodiscard]] GATHERFUSE_INLINE T at(int64_t j, Picked... picked) const {
        return data[offset.template at<(Dense && !Offset::picks && !may_repeat<T>)>(j, picked...)];
    }
    template <class Lane, class... Picked>
    [[nodiscard]] GATHERFUSE_INLINE batch<T> simd(int64_t j, const Picked&... /*picked*/) const {
        if constexpr (may_repeat<T>)
            if (offset.strides[Inner] == 0) [[unlikely]]
                return batch<T>(*data);
        return batch<T>::load_unaligned(data + j);
    }
};

/// Elements in memory, at a linear function of the variables.
template <class T, size_t V, variable_set Uses>
struct load_kernel {
    using value_type = T;
    static constexpr variable_set uses = Uses;
    static constexpr unsigned traits = 0;
    const T* data;
    point<V> strides;
    /// The tensor's size, if it is read through a gather.
    int64_t table_bytes;

    [[nodiscard]] GATHERFUSE_INLINE T value(const point<V>& at) const { return data[dot<Uses>(at, strides)]; }

    template <size_t Inner, variable_set Varying>
    [[nodiscard]] GATHERFUSE_INLINE auto reader(const point<V>& at, interval /*run*/) const {
        return load_reader<T, Inner, row_offset<Inner, Varying, Uses, V>>{data + dot<Uses & ~Varying>(at, strides), {strides}};
    }

    template <size_t Inner, variable_set Varying>
    [[nodiscard]] GATHERFUSE_INLINE bool dense() const {
        return row_offset<Inner, Varying, Uses, V>::picks || strides[Inner] == 1 || (may_repeat<T> && strides[Inner] == 0);
    }

    template <size_t Inner, wanted Wanted>
    GATHERFUSE_INLINE void prefetch(const point<V>& at, interval run) const {
        constexpr bool is_row = (Uses & bit(Inner)) != 0;
        constexpr bool jumps = (Uses & Wanted.jumping) != 0;
        if constexpr (Wanted.addresses ? jumps && !is_row : (jumps && is_row) || (Uses & Wanted.picked) != 0) {
            const T* start = data + dot<Uses & ~bit(Inner)>(at, strides);
            if constexpr (!is_row)
                prefetch_line(start);
            else if (strides[Inner] == 1)
                prefetch_bytes(start + run.begin, run.size() * int64_t{sizeof(T)});
            else
                prefetch_line(start + run.begin * strides[Inner]);
        }
    }
};

}  // namespace gf::detail

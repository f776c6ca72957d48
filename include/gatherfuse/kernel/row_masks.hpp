#pragma once

// The typed parts of a store of `where(mask, a, b)`, of which `a` or `b` may be the destination's old values.

#include "gatherfuse/kernel/apply.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Some rows of the plane that a point is `at`, whose mask has the value `flag`.
struct flagged_rows {
    any_extents at;
    bool flag;
    std::array<int64_t, tuning::listed_entries> numbers;
    int64_t count;

    [[nodiscard]] span<const int64_t> listed() const { return {numbers.data(), static_cast<size_t>(count)}; }
};

template <size_t V, class Kernel>
[[GATHERFUSE_LEAN]] void list_flagged_rows(const void* kernel, interval among, flagged_rows& rows) {
    const auto mask = child<0>(*static_cast<const Kernel*>(kernel));
    const bool flag = rows.flag;
    point<V> here = leading<V>(rows.at);
    int64_t* next = rows.numbers.data();
    for_each_scalar(among, [&](int64_t row) GATHERFUSE_INLINE_LAMBDA {
        *next = here[V - 2] = row;
        next += mask.value(here) == flag ? 1 : 0;
    });
    rows.count = next - rows.numbers.data();
}

/// The elements of one piece of a short row.
template <class T>
inline constexpr int64_t row_piece = std::max<int64_t>(1, tuning::shortest_copied_row_bytes / sizeof(T));

/// Writes a row from the piece that lies `at` each position. The last may overlap the one before.
template <class T>
GATHERFUSE_INLINE void write_pieces(T* out, int64_t length, const auto& at) {
    for (int64_t j = 0; j < length - row_piece<T>; j += row_piece<T>, keep_scalar())
        std::memmove(static_cast<void*>(out + j), at(j), row_piece<T> * sizeof(T));
    std::memmove(static_cast<void*>(out + length - row_piece<T>), at(length - row_piece<T>), row_piece<T> * sizeof(T));
}

template <class T>
GATHERFUSE_INLINE bool goes_by_pieces(int64_t length) {
    return length >= row_piece<T> && length * int64_t{sizeof(T)} <= tuning::shortest_kept_row_bytes;
}

template <class T, size_t V>
GATHERFUSE_INLINE void copy_row(const constant_kernel<T>& source, const point<V>& /*at*/, T* out, int64_t length) {
    if (goes_by_pieces<T>(length)) {
        std::array<T, row_piece<T>> piece;
        unrolled<row_piece<T>>([&](size_t j) GATHERFUSE_INLINE_LAMBDA { piece[j] = source.constant; });
        return write_pieces(out, length, [&](int64_t /*j*/) GATHERFUSE_INLINE_LAMBDA { return piece.data(); });
    }
    for_each_value<T>({0, length},
                      [out, value = source.constant](int64_t j) GATHERFUSE_INLINE_LAMBDA { out[j] = value; });
}

template <class T, size_t V, variable_set Uses>
GATHERFUSE_INLINE void copy_row(const load_kernel<T, V, Uses>& source, const point<V>& at, T* out, int64_t length) {
    const T* const row = source.data + dot<Uses>(at, source.strides);
    if (goes_by_pieces<T>(length))
        return write_pieces(out, length, [=](int64_t j) GATHERFUSE_INLINE_LAMBDA { return row + j; });
    std::memmove(static_cast<void*>(out), row, static_cast<size_t>(length) * sizeof(T));
}

/// For rows of that `length` that have no gaps.
template <size_t V, class Kernel>
[[GATHERFUSE_APART]] void copy_flagged_rows(const void* erased, const any_target& destination, const flagged_rows& rows,
                                            int64_t length) {
    const auto kernel = *static_cast<const Kernel*>(erased);
    const target<value_t<Kernel>, V> out(destination);
    point<V> here = leading<V>(rows.at);
    for (const int64_t row : rows.listed()) {
        here[V - 2] = row;
        if (rows.flag)
            copy_row(child<1>(kernel), here, out.row(here) + here[V - 1], length);
        else
            copy_row(child<2>(kernel), here, out.row(here) + here[V - 1], length);
    }
}

struct row_mask {
    /// The mask's leaves come first.
    size_t leaves;
    /// Whether `a` is a lone leaf, and whether `b` is.
    bool may_keep_true;
    bool may_keep_false;
    void (*list)(const void* kernel, interval among, flagged_rows& rows);
    /// Null unless each of the two is that or a constant.
    void (*copy)(const void* kernel, const any_target& destination, const flagged_rows& rows, int64_t length) = nullptr;
};

template <class Kernel, class T>
inline constexpr bool is_leaf_of = false;
template <class T, size_t V, variable_set Uses>
inline constexpr bool is_leaf_of<load_kernel<T, V, Uses>, T> = true;

template <class Kernel, class T>
concept is_plain = is_leaf_of<Kernel, T> || std::same_as<Kernel, constant_kernel<T>>;

/// It has no leaves unless rows could be left out with no one noticing: no error and no call may be lost.
template <size_t V, class Kernel>
inline constexpr row_mask row_mask_of{};
template <size_t V, class T, class Positions, class Mask, class A, class B>
    requires(std::same_as<value_t<Mask>, bool> && (is_leaf_of<A, T> || is_leaf_of<B, T>) &&
             depends_on<Mask>(bit(V - 2)) &&
             ((Mask::traits | A::traits | B::traits) & (has::lookup | has::observable | has::opaque)) == 0)
inline constexpr row_mask row_mask_of<V, apply_kernel<fn::where<T>, T, Positions, Mask, A, B>> = [] {
    using Kernel = apply_kernel<fn::where<T>, T, Positions, Mask, A, B>;
    row_mask parts{Mask::leaves, is_leaf_of<A, T>, is_leaf_of<B, T>, list_flagged_rows<V, Kernel>};
    if constexpr (is_plain<A, T> && is_plain<B, T>) parts.copy = copy_flagged_rows<V, Kernel>;
    return parts;
}();

}  // namespace gf::inline GATHERFUSE_BUILD::detail

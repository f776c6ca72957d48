#pragma once

// Setting places of a scatter's destination to its reduction's identity, and merging partial results into them.

#include "gatherfuse/kernel/scatter_strips.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// What is done with a reduction that has an identity.
struct monoid_functions {
    /// Sets `count` elements, `step` apart, to the identity.
    void (*clear)(void* out, int64_t step, int64_t count);
    /// Sets the places that some updates reach to the identity.
    void (*forget)(const keyed_updates& updates);
    /// Combines adjacent values into them.
    void (*merge)(void* out, int64_t step, const void* values, int64_t count);
    const void* identity;
    /// Updates may be reordered freely, as those of a sum may.
    bool commutes;
};

template <class T, class Reduction>
[[GATHERFUSE_APART]] void clear_places(void* out, int64_t step, int64_t count) {
    if (step == 1)
        return for_each_independent({0, count}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
            static_cast<T*>(out)[j] = Reduction::template identity<T>;
        });
    for (int64_t j = 0; j < count; ++j, keep_scalar()) static_cast<T*>(out)[j * step] = Reduction::template identity<T>;
}

template <class T, class Reduction>
[[GATHERFUSE_LEAN]] void forget_places(const keyed_updates& given) {
    const keyed_updates rows = given;
    if (rows.columns == 1)
        return for_each_scalar({0, rows.count}, [&](int64_t i) GATHERFUSE_INLINE_LAMBDA {
            if (const int64_t key = rows.keys[i * rows.key_step]; key >= 0) [[likely]]
                *reinterpret_cast<T*>(rows.out + i * rows.out_step + key * rows.key_bytes) =
                    Reduction::template identity<T>;
        });
    for (int64_t i = 0; i < rows.count; ++i)
        if (const int64_t key = rows.keys[i * rows.key_step]; key >= 0) {
            T* const place = reinterpret_cast<T*>(rows.out + i * rows.out_step + key * rows.key_bytes);
            if (rows.columns >= tuning::strip_alignment)
                clear_places<T, Reduction>(place, rows.step, rows.columns);
            else
                for_each_scalar({0, rows.columns}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
                    place[j * rows.step] = Reduction::template identity<T>;
                });
        }
}

template <class T, class Reduction>
[[GATHERFUSE_LEAN]] void merge_into_places(void* out, int64_t step, const void* values, int64_t count) {
    combine_rows(Reduction{}, static_cast<T*>(out), step, static_cast<const T*>(values), 1, count);
}

template <class T, class Reduction>
inline constexpr monoid_functions monoid_functions_for{
    clear_places<T, Reduction>, forget_places<T, Reduction>, merge_into_places<T, Reduction>,
    &Reduction::template identity<T>, std::derived_from<Reduction, builtin_reduction>};

}  // namespace gf::inline GATHERFUSE_BUILD::detail

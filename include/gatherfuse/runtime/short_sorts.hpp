#pragma once

// Sorts many short lines at once, such as the corners of a mesh's faces. They are turned into columns, so that each
// lane has a line of its own. Only neighbours change places, which keeps equal values in order.

#include "gatherfuse/kernel/packed_sorts.hpp"
#include "gatherfuse/runtime/executor.hpp"
#include "gatherfuse/runtime/lines.hpp"
#include "gatherfuse/runtime/moves.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Brings to the top the first `kept` of each column of a table that has `length` rows, with their `positions`. Its
/// `columns` fill whole registers.
template <class T>
[[GATHERFUSE_LEAN]] void sort_columns(T* values, same_size_t<T>* positions, int64_t length, int64_t columns,
                                      int64_t kept, bool descends) {
    using lanes = ordered_lanes<T>;
    for (int64_t row = 0; row < length; ++row) {
        const auto number = typename lanes::numbers{} + static_cast<same_size_t<T>>(row);
        for (int64_t j = 0; j < columns; j += lanes::count, keep_scalar())
            std::memcpy(positions + row * columns + j, &number, sizeof number);
    }
    const auto exchange = [columns]<class Element, class Register>(Element* upper, Register above, Register below,
                                                                   auto swaps) GATHERFUSE_INLINE_LAMBDA {
        const Register first = swaps ? below : above;
        const Register second = swaps ? above : below;
        std::memcpy(upper, &first, sizeof first);
        std::memcpy(upper + columns, &second, sizeof second);
    };
    // Each pass goes up from the last row, and carries the first of the rest to its place.
    for (int64_t done = 0; done < kept; ++done)
        for (int64_t j = (length - 1) * columns - lanes::count; j >= done * columns; j -= lanes::count) {
            const auto above = load_vector<typename lanes::values>(values + j);
            const auto below = load_vector<typename lanes::values>(values + j + columns);
            const auto swaps = (descends ? lanes::before(above, below) : lanes::before(below, above)) != 0;
            exchange(values + j, above, below, swaps);
            exchange(positions + j, load_vector<typename lanes::numbers>(positions + j),
                     load_vector<typename lanes::numbers>(positions + j + columns), swaps);
        }
}

/// Writes the first `kept` of `all` the lines of a row-major `source`. There are no `values` if that is null.
template <class T>
[[GATHERFUSE_APART]] void sort_short_lines(const T* source, const lines& all, int64_t kept, bool descends, T* values,
                                           int64_t* indices) {
#ifdef __AVX2__
    if constexpr (sizeof(T) == word_bytes) {
        static constexpr std::array packed{sort_packed_rows<T, 2>, sort_packed_rows<T, 3>, sort_packed_rows<T, 4>};
        if (all.stride == 1 && kept == all.length && within(all.length - 2, std::ssize(packed)))
            return all.in_parallel(
                [&](interval rows) { packed.data()[all.length - 2](source, rows, descends, values, indices); });
    }
#endif
    constexpr int64_t lanes = ordered_lanes<T>::count;
    constexpr int64_t room = std::max(tuning::strip_points, tuning::longest_ranked_line * lanes);
    // Lines lie side by side in planes. A table takes a part of one plane, or several whole.
    const int64_t most = room / all.length & -lanes;
    const int64_t planes = all.count / all.stride;
    const int64_t planes_at_once = std::max<int64_t>(1, most / all.stride);
    const int64_t parts = ceil_div(all.stride, most);
    const int64_t tables = ceil_div(planes, planes_at_once) * parts;
    in_shares(tables, std::min(tables, tasks_for(all.count * all.length)), [&](interval mine) {
        alignas(tuning::cache_line) std::array<T, room> turned{};
        alignas(tuning::cache_line) std::array<same_size_t<T>, room> positions;
        alignas(tuning::cache_line) std::array<int64_t, room> widened;
        for (int64_t table = mine.begin; table < mine.end; ++table) {
            const interval some = piece_of({0, planes}, planes_at_once, table / parts);
            const interval part = piece_of({0, all.stride}, most, table % parts);
            const int64_t columns = ceil_div(some.size() * part.size(), lanes) * lanes;
            const auto in_table = [&]<class Element>(const Element* data, int64_t rows) GATHERFUSE_INLINE_LAMBDA {
                return any_tensor{displaced(data, 0),
                                  sizeof(Element),
                                  {rows, some.size(), part.size(), 1, 1, 1, 1, 1},
                                  {columns, part.size(), 1}};
            };
            const auto in_lines = [&](const auto* data, int64_t rows) GATHERFUSE_INLINE_LAMBDA {
                any_tensor place = in_table(data + some.begin * rows * all.stride + part.begin, rows);
                place.strides = {all.stride, rows * all.stride, 1};
                return place;
            };
            copy_now(in_lines(source, all.length), in_table(turned.data(), all.length));
            sort_columns(turned.data(), positions.data(), all.length, columns, kept, descends);
            if (values != nullptr) copy_now(in_table(turned.data(), kept), in_lines(values, kept));
            for_each_value<T>({0, kept * columns}, [&](int64_t j) GATHERFUSE_INLINE_LAMBDA {
                widened.data()[j] = static_cast<std::uint8_t>(positions.data()[j]);
            });
            copy_now(in_table(widened.data(), kept), in_lines(indices, kept));
        }
    });
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail

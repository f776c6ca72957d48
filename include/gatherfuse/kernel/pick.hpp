#pragma once

#include "gatherfuse/core/bounds.hpp"
#include "gatherfuse/kernel/either.hpp"
#include "gatherfuse/kernel/strip_functions.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Reads a row whose index changes from element to element.
template <class Bounds, class Index, class Body>
struct pick_reader {
    using value_type = value_t<Body>;
    template <class Lane>
    static constexpr bool native = !Bounds::drops && Body::template native<Lane>;
    [[no_unique_address]] Bounds bounds;
    int64_t size;
    value_type filler;
    Index index;
    Body body;

    template <class... Picked>
    [[nodiscard]] GATHERFUSE_INLINE value_type at(int64_t j, Picked... picked) const {
        const int64_t position = bounds.resolve(index.at(j, picked...), size);
        if (Bounds::drops && position < 0) return filler;
        return body.at(j, picked..., position);
    }

    template <class Lane, class... Picked>
    [[nodiscard]] GATHERFUSE_INLINE auto simd(auto j, const Picked&... picked) const {
        lanes<Lane, int64_t> positions{};
        const auto resolve = [&](int64_t k, size_t lane) GATHERFUSE_INLINE_LAMBDA {
            positions[lane] = bounds.resolve(index.at(k, picked[lane]...), size);
        };
        if constexpr (std::same_as<decltype(j), partial_batch>) {
#pragma GCC unroll 1
            for (int64_t lane = 0; lane < j.count; ++lane) resolve(j.first + lane, static_cast<size_t>(lane));
        } else {
            unrolled<batch<Lane>::size>(
                [&](size_t lane) GATHERFUSE_INLINE_LAMBDA { resolve(j + static_cast<int64_t>(lane), lane); });
        }
        return body.template simd<Lane>(j, picked..., positions);
    }

    GATHERFUSE_INLINE void prefetch(int64_t j, int64_t count) const { index.prefetch(j, count); }
};

/// A gather: `Body` with variable `Slot` set to the position that `Index` names.
template <size_t Slot, class Bounds, class Index, class Body>
struct pick_kernel {
    static_assert(Slot < max_variables, "gatherfuse: gathers nest too deeply; gf::eval an inner one");
    using value_type = value_t<Body>;
    static constexpr variable_set uses = Index::uses | (Body::uses & ~bit(Slot));
    /// Strips would evaluate the body at some other position in place of a dropped one, and it might fail there.
    static constexpr bool by_points = Bounds::drops && contains<Body>(has::observable | has::risky_lookup);
    /// An `arange` that is picked from gives the position, which is no ramp unless its index was.
    static constexpr unsigned body_traits = Body::traits & ~(Body::uses == bit(Slot) ? has::affine : 0U);
    static constexpr variable_set row_counters = Body::uses & ~bit(Slot);
    static constexpr bool shares_columns = Index::nodes == 1 && contains<Index>(has::memory) &&
                                           std::has_single_bit(Index::uses) && row_counters != 0 &&
                                           row_counters < Index::uses;
    static constexpr bool lists_columns = shares_columns && !contains<Body>(has::lookup);
    static constexpr bool may_be_view = lists_columns || !contains<Index>(has::memory);
    static constexpr unsigned index_kind = lists_columns                   ? has::column_list
                                           : !contains<Index>(has::affine) ? 0U
                                           : contains<Index>(has::memory)  ? has::windowed_index
                                                                           : has::generated_index;
    /// A fused loop would divide its indices one by one.
    static constexpr unsigned index_traits = (Index::traits & ~(has::arithmetic | has::column | has::batches)) |
                                             (contains<Index>(has::observable) ? has::strips_only : 0U);
    static constexpr unsigned traits = has::lookup | index_traits | body_traits | index_kind |
                                       (shares_columns ? has::shared_columns : 0U) | (by_points ? has::pointwise : 0U) |
                                       (Bounds::drops && !Bounds::fails ? 0U : has::risky_lookup);
    static constexpr size_t nodes = Index::nodes + Body::nodes + 2;
    static constexpr size_t leaves = Index::leaves + Body::leaves;
    Bounds bounds;
    int64_t size;
    value_type filler;
    Index index;
    Body body;

    /// Lists the index, and the node that makes keys of it.
    void survey_keys(surveyor& found, const reached& through) {
        index.survey(found, {true, through.picked_extent, through.index_uses});
        found.add_resolve(resolve_strip<Bounds, value_t<Index>>, &bounds, std::is_empty_v<Bounds> ? 0 : sizeof bounds,
                          size, Slot, Bounds::drops);
        if constexpr (std::same_as<Bounds, checked_bounds> || std::same_as<Bounds, unchecked_bounds>)
            found.next_node[-1].passes = passing::only_in_range;
        if constexpr (std::derived_from<Bounds, periodic_bounds>) found.next_node[-1].passes = passing::one_period;
        if constexpr (std::same_as<Bounds, wrap_bounds>) found.next_node[-1].passes = passing::from_either_end;
        if constexpr (std::same_as<Bounds, clamp_bounds>) found.next_node[-1].passes = passing::between_limits;
        if constexpr (requires { bounds.ignored; }) found.next_node[-1].passes = passing::nothing;
        found.next_node[-1].may_be_view = may_be_view;
        found.next_node[-1].size_in_kernel = &size;
    }

    void survey(surveyor& found, const reached& through) {
        [[maybe_unused]] node_entry* const first = found.next_node;
        survey_keys(found, through);
        [[maybe_unused]] node_entry* const inside = found.next_node;
        body.survey(found, {through.as_index, size, Index::uses});
        if constexpr (by_points) {
            if (!is_plain_read(body)) {
                found.next_node = first;
                return found.add_apply(evaluate_points<pick_kernel, Slot>, this, Slot, sizeof filler,
                                       node_entry::role::points);
            }
        }
        if constexpr (Bounds::drops) {
            // With nothing to pick from, there is no position to read in place of a dropped one.
            if (size == 0) (found.next_node = inside, found.add_constant(&filler, sizeof filler));
            found.add_picked(fill_dropped<value_type>, &filler, sizeof filler);
        } else {
            found.add_picked(nullptr, nullptr, 0);
        }
    }

    [[nodiscard]] GATHERFUSE_INLINE value_type value(const point<Slot>& at) const {
        const int64_t position = bounds.resolve(index.value(at), size);
        if (Bounds::drops && position < 0) return filler;
        return body.value(with(at, position));
    }

    template <size_t Inner, variable_set Varying>
    [[nodiscard]] GATHERFUSE_INLINE auto reader(const point<Slot>& at, interval run) const {
        if constexpr (depends_on<Index>(Varying)) {
            auto positions = read<Inner, Varying>(index, at, run);
            auto values = read<Inner, (Varying | bit(Slot))>(body, with(at, 0), run);
            return pick_reader<Bounds, decltype(positions), decltype(values)>{bounds, size, filler, positions, values};
        } else {
            // One lookup serves the whole row, and leaves nothing of the gather in the inner loop.
            point<Slot + 1> picked = with(at, bounds.resolve(index.value(at), size));
            if constexpr (Bounds::drops) {
                row_or_filler<decltype(read<Inner, Varying>(body, picked, run))> row{picked[Slot] < 0, {}, {filler}};
                if (!row.is_dropped) row.row = read<Inner, Varying>(body, picked, run);
                return row;
            } else {
                return read<Inner, Varying>(body, picked, run);
            }
        }
    }

    template <size_t Inner, variable_set Varying>
    [[nodiscard]] GATHERFUSE_INLINE bool dense() const {
        constexpr variable_set below = depends_on<Index>(Varying) ? Varying | bit(Slot) : Varying;
        return is_dense<Inner, Varying>(index) && is_dense<Inner, below>(body);
    }

    template <size_t Inner, prefetch_request Request>
    GATHERFUSE_INLINE void prefetch(point<Slot> at, interval run) const {
        if constexpr (Request.addresses || Request.streams) {
            index.template prefetch<Inner, Request>(at, run);
        } else if constexpr (!depends_on<Index>(bit(Inner))) {
            prefetch_picked<Inner, Request>(at, run);
        } else {
            index.template prefetch<Inner, Request>(at, run);
            if constexpr (!depends_on<Body>(bit(Inner)) && depends_on<Body>(bit(Inner) - 1) &&
                          !contains<Body>(has::lookup))
                if (run.size() > tuning::few_lookups && size <= tuning::longest_whole_fetch &&
                    tuning::sparsest_whole_fetch * run.size() >= size)
                    body.template prefetch<Slot, prefetch_request{0, bit(Slot), false, true}>(with(at, 0), {0, size});
            // The lookups of a longer row overlap each other without help.
            if (Request.jumping == 0 && run.size() <= tuning::few_lookups)
                for (at[Inner] = run.begin; at[Inner] < run.end; ++at[Inner])
                    prefetch_picked<no_variable, Request>(at, run);
        }
    }

private:
    template <size_t Inner, prefetch_request Request>
    GATHERFUSE_INLINE void prefetch_picked(const point<Slot>& at, interval run) const {
        if constexpr (!contains<Index>(has::observable)) {
            const auto position = index.value(at);
            // A prefetch cannot fault, so the position is checked only if something would be read there.
            if ((Request.dense && !contains<Body>(has::lookup)) || within(position, size))
                body.template prefetch<Inner, prefetch_request{Request.jumping, Request.picked | bit(Slot), false,
                                                               false, Request.dense, Request.tile_columns}>(
                    with(at, static_cast<int64_t>(position)), run);
        }
    }
};

template <size_t Slot, class Bounds, class Index, class Body>
inline pick_kernel<Slot, Bounds, Index, Body> make_pick(const Bounds& bounds, int64_t size, const value_t<Body>& filler,
                                                        const Index& index, const Body& body) {
    return {bounds, size, filler, index, body};
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail

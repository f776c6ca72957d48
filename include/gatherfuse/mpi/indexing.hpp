#pragma once

// index_select, index_add and index_reduce along dimension 0 of a sharded tensor. All are collective.

#include "gatherfuse/mpi/exchange_plan.hpp"

namespace gf::inline GATHERFUSE_BUILD {
namespace detail {

/// Every rank knows both splits, so all reach the same verdict without a message.
template <int Dim, class T, size_t N, size_t K>
void require_same_split(const char* operation, const mpi::sharded<T, N>& tensor, const exchange_data<K>& plan) {
    static_assert(Dim == 0 || Dim == -static_cast<int>(N),
                  "gatherfuse: a sharded tensor is indexed along dimension 0; use local() for the others");
    const std::vector<int64_t>& starts = tensor.row_starts();
    if (starts.empty()) fail(operation, "the sharded tensor was moved from");
    if (!same_ranks(tensor.communicator(), plan.comm->get()))
        fail(operation,
             "the plan was built on a communicator with other ranks than the tensor's, or in another order; build one "
             "from this tensor");
    if (starts == plan.row_starts) return;
    fail(operation, "the plan was built for ", plan.row_starts.back(), " rows on ", plan.row_starts.size() - 1,
         " ranks, and the tensor's ", starts.back(), " rows on ", starts.size() - 1, " ranks are split differently");
}

template <size_t N>
extents<N> with_rows(extents<N> shape, int64_t rows) {
    shape[0] = rows;
    return shape;
}

/// An option of a mean, as one of the sum behind it.
template <class Option>
auto as_sum(const Option& option) {
    if constexpr (std::same_as<Option, mean_reduction>)
        return reduce::sum;
    else
        return option;
}

template <size_t K>
auto places_of(const exchange_data<K>& plan) {
    return wrap_tree(make_term(operand_op<decltype(plan.places), K>{{}, plan.places}));
}

/// The address of a tree's elements, if they are of type `T` and in row-major order in memory.
template <class T, class Tree>
auto packed_elements(const Tree& tree) -> const T* {
    if constexpr (needs_no_program<Tree>) {
        if constexpr (std::same_as<bound_t<Tree>, term<memory_op<T, Tree::rank>>>)
            if (const auto tensor = detail::bind(tree).op.tensor; erased(tensor).is_row_major()) return tensor.data;
    }
    return nullptr;
}

/// Where `out` can take arriving rows of this `shape` as they are, or null. It never throws: a rank whose `out` is
/// unusable must still take part in the exchange, or the others would wait for ever.
template <class T, class Out, size_t N>
T* receiving_address(Out& out, const extents<N>& shape, const byte_range& sent) noexcept {
#ifdef __cpp_exceptions
    try
#endif
    {
        const auto tree = root_of(out);
        const T* const start = packed_elements<T>(tree);
        return start == nullptr || tree.shape != shape || row_major(start, shape).memory().overlaps(sent)
                   ? nullptr
                   : const_cast<T*>(start);
    }
#ifdef __cpp_exceptions
    catch (...) {
        return nullptr;
    }
#endif
}

/// Combines this rank's contributions to each needed row, and gives what all ranks have for each served row.
template <class T, size_t N, size_t K, class Source, class Reduction>
auto collect_contributions(const char* operation, const exchange_data<K>& plan, const extents<N>& shape,
                           const Source& source, const Reduction& reduction) {
    using tensor = xt::xtensor<T, N, xt::layout_type::row_major>;
    constexpr bool sums = std::same_as<Reduction, sum_reduction>;
    tensor combined;
    tensor received;
    const T* outgoing = nullptr;
    on_all_or_none(plan.comm->get(), [&] {
        const auto start = wrap_tree(make_fill(sums ? sum_reduction::identity<T> : T{}, with_rows(shape, plan.needed)));
        const auto contributions = [&] {
            if constexpr (sums)
                return put<by_slice, Reduction>(operation, start, dim_c<0>, places_of(plan), source, skip);
            else
                return put<by_slice, overwrite>(operation, start, dim_c<0>, places_of(plan), source, skip, reduction,
                                                exclude_self);
        }();
        if (plan.in_order) outgoing = packed_elements<T>(child<2>(contributions.tree()));
        if (outgoing == nullptr) outgoing = (combined = contributions).data();
        received = allocate_tensor<tensor>(with_rows(shape, std::ssize(plan.served)));
    });
    send_to_owners(plan, outgoing, received.data(), size_of(with_rows(shape, 1)) * int64_t{sizeof(T)});
    return received;
}

/// Writes the rows that this rank needs to `needed`.
template <class T, size_t N, size_t K>
void fetch_rows(const exchange_data<K>& plan, const strided<const T, N>& local, T* needed, T* scratch) {
    const int64_t row = size_of(with_rows(local.shape, 1));
    const auto pack = [&](T* start, interval rows) {
        const auto picked =
            make_gather(address<by_slice>("index_select", axis<0>{}, unchecked), make_memory(local),
                        make_memory(row_major(plan.served.data() + rows.begin, extents<1>{rows.size()})));
        view_op<T, N> out{{}, row_major(start, picked.shape)};
        assign_converted("index_select", out, picked);
    };
    transfers messages(plan.comm->get());
    T* own = nullptr;
    for (const peer_rows& peer : plan.needed_from) {
        if (peer.rank == plan.rank)
            own = needed + peer.rows.begin * row;
        else
            messages.receive(peer.rank, needed + peer.rows.begin * row, peer.rows.size() * row * int64_t{sizeof(T)});
    }
    for (const peer_rows& peer : plan.served_to) {
        if (peer.rank == plan.rank) continue;
        if (!peer.adjacent) pack(scratch, peer.rows);
        messages.send(peer.rank, peer.adjacent ? local.data + plan.served(peer.rows.begin) * row : scratch,
                      peer.rows.size() * row * int64_t{sizeof(T)});
        scratch += peer.rows.size() * row;
    }
    for (const peer_rows& peer : plan.served_to)
        if (peer.rank == plan.rank) pack(own, peer.rows);
    messages.finish();
}

/// Applies what `collect_contributions` gave, in rank order.
template <class Local, class Received, size_t K, class... Options>
void apply_contributions(const exchange_data<K>& plan, Local& local, const Received& received,
                         const Options&... options) {
    const auto reduction = reduction_of(reduce::sum, options...);
    if (excludes_self<Options...> || !std::ranges::all_of(plan.served_to, &peer_rows::adjacent)) {
        gf::index_reduce_<0>(local, plan.served, received, options..., unchecked);
        return;
    }
    const int64_t row = size_of(with_rows(shape_of<rank_v<Received>>(received), 1));
    for (const peer_rows& peer : plan.served_to)
        combine_rows(reduction, local.data() + plan.served(peer.rows.begin) * row, 1,
                     received.data() + peer.rows.begin * row, 1, peer.rows.size() * row);
}

}  // namespace detail

namespace mpi {

/// Fetches each row that the plan names, once, and gives a lazy expression over that copy, in the shape that
/// `index_select` gives. Only ranks that share rows exchange messages.
/// @throws shape_error if `input` is not split as the plan expects.
template <int Dim, class T, std::size_t N, std::size_t K>
[[nodiscard]] auto index_select(const sharded<T, N>& input, const exchange_plan<K>& exchange) {
    const detail::exchange_data<K>& plan = exchange.data();
    detail::require_same_split<Dim>("index_select", input, plan);
    const auto local = detail::strided_of<N>(input.local());
    auto needed = detail::allocate_tensor<xt::xtensor<T, N, xt::layout_type::row_major>>(
        detail::with_rows(local.shape, plan.needed));
    const detail::buffer scratch(detail::size_of(detail::with_rows(local.shape, exchange.rows_served())), sizeof(T));
    detail::fetch_rows(plan, local, needed.data(), scratch.as<T>());
    return gf::index_select<0>(std::move(needed), detail::places_of(plan), gf::fill(detail::filler_as<T>(plan.filler)));
}

/// `assign(out, index_select<Dim>(input, exchange))`. If the index is rising and `out` is contiguous, as for a halo,
/// rows arrive in `out` with no copy. A shape that does not fit `out` is reported on that rank alone.
template <int Dim, class T, std::size_t N, std::size_t K, operand Out>
void index_select(const sharded<T, N>& input, const exchange_plan<K>& exchange, Out&& out) {
    const detail::exchange_data<K>& plan = exchange.data();
    detail::require_same_split<Dim>("index_select", input, plan);
    const auto local = detail::strided_of<N>(input.local());
    T* const start = detail::receiving_address<T>(
        out, detail::splice<1>(local.shape, 0, detail::shape_of<K>(*plan.places)), local.memory());
    if (!plan.in_order || start == nullptr) {
        gf::assign(out, mpi::index_select<Dim>(input, exchange));  // this compiles only if `out` is writable
        return;
    }
    const detail::buffer scratch(detail::size_of(detail::with_rows(local.shape, exchange.rows_served())), sizeof(T));
    detail::fetch_rows(plan, local, start, scratch.as<T>());
}

/// `index_reduce_` with each rank's `src`. Contributions to a row are combined before they are sent, and applied in
/// rank order. An error in any rank's `src` is thrown on all, and changes nothing.
template <int Dim, class T, std::size_t N, std::size_t K, source_argument V, scatter_option... Options>
sharded<T, N>& index_reduce_(sharded<T, N>& self, const exchange_plan<K>& exchange, const V& src, Options... options) {
    static_assert((detail::reduction_option<Options> || ...),
                  "gatherfuse: this function needs a reduction; pass one such as gf::reduce::sum");
    static_assert(!(bounds_policy<Options> || ...),
                  "gatherfuse: give the bounds policy to the exchange_plan, not to this call");
    const detail::exchange_data<K>& plan = exchange.data();
    const auto reduction = detail::reduction_of(reduce::sum, options...);
    const char* name = std::same_as<decltype(reduction), const detail::sum_reduction> ? "index_add" : "index_reduce";
    detail::require_same_split<Dim>(name, self, plan);
    auto local = self.local();
    const auto shape = detail::shape_of<N>(local);
    if constexpr (std::same_as<decltype(reduction), const detail::mean_reduction>) {
        using sum_type = detail::mean_sum_t<T>;
        const auto received = detail::collect_contributions<sum_type>(name, plan, shape, src, reduce::sum);
        const auto sums = gf::index_reduce<0>(gf::cast<sum_type>(local), plan.served, received,
                                              detail::as_sum(options)..., unchecked);
        const auto counts =
            gf::index_add<0>(gf::zeros<std::int64_t>(shape[0]), plan.served, plan.multiplicity, unchecked);
        const auto of_rows =
            detail::wrap_tree(detail::make_reshape(counts.tree(), detail::with_rows(detail::filled<N>(1), shape[0])));
        const detail::mean_divisor<sum_type> divisor{detail::excludes_self<Options...> ? 0 : 1};
        gf::assign(local, gf::map(detail::mean_function<T>{}, sums, gf::map(divisor, of_rows), local));
    } else {
        detail::apply_contributions(plan, local, detail::collect_contributions<T>(name, plan, shape, src, reduction),
                                    options...);
    }
    return self;
}

template <int Dim, class T, std::size_t N, std::size_t K, source_argument V>
sharded<T, N>& index_add_(sharded<T, N>& self, const exchange_plan<K>& exchange, const V& src) {
    return mpi::index_reduce_<Dim>(self, exchange, src, reduce::sum);
}

/// As `index_reduce_`, on a copy of `self`.
template <int Dim, class T, std::size_t N, std::size_t K, source_argument V, scatter_option... Options>
[[nodiscard]] sharded<T, N> index_reduce(sharded<T, N> self, const exchange_plan<K>& exchange, const V& src,
                                         Options... options) {
    mpi::index_reduce_<Dim>(self, exchange, src, options...);
    return self;
}

template <int Dim, class T, std::size_t N, std::size_t K, source_argument V>
[[nodiscard]] sharded<T, N> index_add(sharded<T, N> self, const exchange_plan<K>& exchange, const V& src) {
    return mpi::index_reduce<Dim>(std::move(self), exchange, src, reduce::sum);
}

}  // namespace mpi

using mpi::index_add;
using mpi::index_add_;
using mpi::index_reduce;
using mpi::index_reduce_;
using mpi::index_select;

}  // namespace gf::inline GATHERFUSE_BUILD

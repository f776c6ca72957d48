#pragma once

// index_select, index_add and index_reduce along dimension 0 of a sharded tensor. All are collective.

#include "gatherfuse/mpi/exchange_plan.hpp"

namespace gf {
namespace detail {

/// Every rank knows both splits, so all reach the same verdict without a message.
template <int Dim, class T, size_t N, size_t K>
void require_same_split(const char* operation, const mpi::sharded<T, N>& tensor, const exchange_data<K>& plan) {
    static_assert(Dim == 0 || Dim == -static_cast<int>(N),
                  "gatherfuse: a sharded tensor is indexed along dimension 0; use local() for the others");
    const std::vector<int64_t>& starts = tensor.row_starts();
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

/// Combines this rank's contributions to each needed row, and gives what all ranks have for each served row.
template <class T, size_t N, size_t K, class Source, class Reduction>
auto collect_contributions(const char* operation, const exchange_data<K>& plan, const extents<N>& shape,
                           const Source& source, const Reduction& reduction) {
    using tensor = xt::xtensor<T, N, xt::layout_type::row_major>;
    constexpr bool sums = std::same_as<Reduction, sum_reduction>;
    tensor combined;
    tensor received;
    on_all_or_none(plan.comm.get(), [&] {
        const auto start =
            wrap_tree(make_fill(sums ? sum_reduction::identity<T> : T{}, with_rows(shape, plan.places->size())));
        if constexpr (sums)
            combined = put<by_slice, Reduction>(operation, start, dim_c<0>, *plan.places, source);
        else
            combined =
                put<by_slice, overwrite>(operation, start, dim_c<0>, *plan.places, source, reduction, exclude_self);
        received = allocate_tensor<tensor>(with_rows(shape, std::ssize(plan.served)));
    });
    send_to_owners(plan, combined.data(), received.data(), size_of(with_rows(shape, 1)) * int64_t{sizeof(T)});
    return received;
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
    const auto shape = detail::shape_of<N>(input.local());
    const std::int64_t row = detail::size_of(detail::with_rows(shape, 1));
    auto needed = detail::allocate_tensor<xt::xtensor<T, N, xt::layout_type::row_major>>(
        detail::with_rows(shape, plan.places->size()));
    const detail::buffer outgoing(exchange.rows_served() * row, sizeof(T));
    const auto pack = [&](T* start, detail::interval rows) {
        detail::workspace space;
        const auto picked = detail::make_gather(
            detail::address<detail::by_slice>("index_select", detail::axis<0>{}, unchecked),
            detail::make_storage(detail::strided_of<N>(input.local())),
            detail::make_storage(detail::row_major(plan.served.data() + rows.begin, detail::extents<1>{rows.size()})));
        detail::evaluate_into<detail::order::rows>(detail::row_major(start, picked.shape), picked, space);
    };

    detail::transfers messages(plan.comm.get());
    T* own = nullptr;
    for (const auto& [peer, rows] : plan.needed_from) {
        if (peer == plan.rank)
            own = needed.data() + rows.begin * row;
        else
            messages.receive(peer, needed.data() + rows.begin * row, rows.size() * row * std::int64_t{sizeof(T)});
    }
    T* next = outgoing.as<T>();
    for (const auto& [peer, rows] : plan.served_to) {
        if (peer == plan.rank) continue;
        pack(next, rows);
        messages.send(peer, next, rows.size() * row * std::int64_t{sizeof(T)});
        next += rows.size() * row;
    }
    for (const auto& [peer, rows] : plan.served_to)
        if (peer == plan.rank) pack(own, rows);
    messages.finish();
    return gf::index_select<0>(std::move(needed), *plan.places);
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
        const detail::mean_function<T> divide{detail::excludes_self<Options...> ? 0 : 1};
        gf::assign(local, gf::map(divide, sums,
                                  detail::wrap_tree(detail::make_reshape(
                                      counts.tree(), detail::with_rows(detail::filled<N>(1), shape[0]))),
                                  local));
    } else {
        gf::index_reduce_<0>(local, plan.served, detail::collect_contributions<T>(name, plan, shape, src, reduction),
                             options..., unchecked);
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

}  // namespace gf

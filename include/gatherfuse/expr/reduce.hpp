#pragma once

#include "gatherfuse/core/axis.hpp"
#include "gatherfuse/core/reducers.hpp"
#include "gatherfuse/expr/term.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// Reduces one dimension of a child of rank 2 or more.
template <class Reducer, class Axis, size_t N>
struct reduce_op : op_base<kind::reduce, typename Reducer::value_type, N> {
    using reducer = Reducer;
    const char* name;
    Axis axis;
    node_id id;

    template <class Child>
    [[nodiscard]] extents<N> shape(const Child& source) const {
        if (Reducer::needs_elements && source.shape[axis()] == 0)
            fail(name, "dimension ", axis(), " of ", source.shape, " has no elements, and needs at least 1");
        return splice<1>(source.shape, axis, extents<0>{});
    }
};

/// Reduces every dimension.
template <class Reducer>
struct total_op : op_base<kind::total, typename Reducer::value_type, 0> {
    using reducer = Reducer;
    const char* name;
    node_id id;

    template <class Child>
    [[nodiscard]] extents<0> shape(const Child& source) const {
        if (Reducer::needs_elements && size_of(source.shape) == 0)
            fail(name, "shape ", source.shape, " has no elements, and needs at least 1");
        return {};
    }
};

template <template <class> class Reducer, class Child>
auto make_total(const char* name, Child&& source, node_id id = fresh_id()) {
    return make_term(total_op<Reducer<value_t<node_t<Child>>>>{{}, name, id}, std::forward<Child>(source));
}

template <template <class> class Reducer, class Axis, class Child>
auto make_reduce(const char* name, Axis axis, Child&& source, node_id id = fresh_id()) {
    if constexpr (node_t<Child>::rank <= 1)
        return make_total<Reducer>(name, std::forward<Child>(source), id);
    else
        return make_term(reduce_op<Reducer<value_t<node_t<Child>>>, Axis, node_t<Child>::rank - 1>{{}, name, axis, id},
                         std::forward<Child>(source));
}

}  // namespace gf::inline GATHERFUSE_BUILD::detail

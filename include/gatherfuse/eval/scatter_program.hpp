#pragma once

#include "gatherfuse/eval/loops.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

/// At each point, `source` is combined into `out`, `key * key_stride` further on. A negative key is dropped.
template <class T, size_t V, class Reduction, class Key, class Source>
struct scatter_program {
    using value_type = T;
    using reduction_type = Reduction;
    using key_type = Key;
    using source_type = Source;
    static constexpr size_t variables = V;
    /// One key serves a whole row.
    static constexpr bool moves_rows = !depends_on<Key>(bit(V - 1));

    const Reduction* reduction;
    Key key;
    Source source;
    target<T, V> out;
    int64_t key_stride;
    int64_t keys;
    /// The destination is too large for the private caches.
    bool exceeds_cache;
    /// So is a table that the source looks things up in.
    bool source_exceeds_cache;
    /// Threads would each own a range of the keys, so the loop that filters them runs on one thread too.
    bool by_ranges = false;

    [[nodiscard]] bool dense() const { return out.step() == 1 && is_dense<V - 1>(source); }
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail

// The jobs that dedicated kernels exist for. dedicated.py has those, and checks their results against these.

#include <gatherfuse/interop/pointer.hpp>

#include "harness.hpp"

namespace bench {
namespace {

/// Times `out = make()`, for the functions that allocate their result.
template <class Make>
void time_fresh(const contest& timer, const Make& make) {
    auto out = make();
    timer.run(out, 0, 0, {{"gatherfuse", [&] { out = make(); }}});
}

/// Times the assignment of `make()` to storage that exists.
template <class Make>
void time_assigned(const contest& timer, const Make& make) {
    using expression = decltype(make());
    auto out = tensor<typename expression::value_type, gf::rank_v<expression>>::from_shape(make().shape());
    out.fill(0);
    timer.run(out, 0, 0, {{"gatherfuse", [&] { gf::assign(out, make()); }}});
}

/// Where each of some groups starts, if the entries fall into them at random.
tensor<int64_t, 1> random_offsets(int64_t groups, int64_t entries) {
    return gf::index_plan(indices(groups, entries), groups).offsets();
}

template <class T>
void sparse_product(const contest& timer, const tensor<int64_t, 1>& offsets, const tensor<int, 1>& columns) {
    const auto rows = gf::index_plan<1>::from_offsets(offsets);
    const auto entries = values<T>(columns.size());
    const auto x = values<T>(rows.size());
    contest::share(offsets, columns, entries, x);
    time_assigned(timer, [&] {
        return gf::segment_reduce<0>(entries * gf::gather<0>(x, columns), rows, rows.size(), gf::reduce::sum);
    });
}

const add_case spmv_random("spmv_random", [](const contest& timer) {
    const int64_t size = scaled(million);
    sparse_product<float>(timer, random_offsets(size, 16 * size), indices<int>(size, 16 * size));
});

const add_case spmv_mesh("spmv_mesh", [](const contest& timer) {
    constexpr int side = 128;
    const int64_t size = scaled(2 * million);
    const tensor<int, 1> stencil = {-side * side, -side, -1, 0, 1, side, side * side};
    tensor<int, 1> columns = indices<int>(1, 7 * size);
    for (int64_t k = 0; k < 7 * size; ++k)
        columns(k) = static_cast<int>(((k / 7 + stencil(k % 7)) % size + size) % size);
    sparse_product<double>(timer, xt::arange<int64_t>(size + 1) * 7, columns);
});

struct sparse_matrix {
    int64_t width = 64;
    int64_t size = scaled(100'000);
    tensor<int64_t, 1> offsets = random_offsets(size, scaled(2 * million));
    gf::index_plan<1> rows = gf::index_plan<1>::from_offsets(offsets);
    tensor<int, 1> columns = indices<int>(size, scaled(2 * million));
    tensor<float, 1> entries = values(columns.size());
    tensor<float, 2> x = values(size, width);
};

template <class Reduction>
void times_dense(const contest& timer, Reduction reduction, int64_t width) {
    const sparse_matrix a{width};
    contest::share(a.offsets, a.columns, a.entries, a.x);
    time_assigned(timer, [&] {
        return gf::segment_reduce<0>(gf::unsqueeze<1>(a.entries) * gf::index_select<0>(a.x, a.columns), a.rows, a.size,
                                     reduction);
    });
}
const add_case spmm("spmm", [](const contest& timer) { times_dense(timer, gf::reduce::sum, 64); });
const add_case spmm_max("spmm_max", [](const contest& timer) { times_dense(timer, gf::reduce::amax, 64); });
const add_case narrow_spmm("narrow_spmm", [](const contest& timer) { times_dense(timer, gf::reduce::sum, 16); });
const add_case wide_spmm("wide_spmm", [](const contest& timer) { times_dense(timer, gf::reduce::sum, 256); });

const add_case sddmm("sddmm", [](const contest& timer) {
    const sparse_matrix a;
    const auto left = values(a.size, 64);
    tensor<int, 1> rows = a.columns;
    for (int row = 0; row < a.size; ++row)
        std::fill(rows.data() + a.offsets(row), rows.data() + a.offsets(row + 1), row);
    contest::share(a.offsets, a.columns, a.entries, a.x, left);
    time_assigned(timer,
                  [&] { return gf::sum<1>(gf::index_select<0>(left, rows) * gf::index_select<0>(a.x, a.columns)); });
});

/// The plan is made anew at each call, since a batch's offsets are.
struct bags {
    int64_t count = scaled(32768);
    tensor<int64_t, 1> ids = indices(scaled(million), scaled(million));
    tensor<int64_t, 1> offsets = random_offsets(count, scaled(million));

    template <class Rows>
    [[nodiscard]] auto pooled(const Rows& rows) const {
        return gf::segment_reduce<0>(rows, gf::index_plan<1>::from_offsets(offsets), count, gf::reduce::sum);
    }
};

/// The benchmark's blocks start on a cache line, as the frameworks' do, but `malloc` promises only this many bytes.
constexpr std::size_t malloc_alignment = 16;

/// A copy of a table that starts `offset` bytes into a cache line.
template <class T>
class placed_table {
public:
    placed_table(const tensor<T, 2>& table, std::size_t offset)
        : shape_(table.shape()), skipped_(offset / sizeof(T)), storage_(skipped_ + table.size()) {
        std::copy_n(table.data(), table.size(), storage_.data() + skipped_);
    }

    [[nodiscard]] auto rows(const tensor<int64_t, 1>& ids) const {
        return gf::index_select<0>(gf::view(storage_.data() + skipped_, shape_[0], shape_[1]), ids);
    }

private:
    std::array<std::size_t, 2> shape_;
    std::size_t skipped_;
    std::vector<T> storage_;
};

void weighted_bags(const contest& timer, std::size_t offset) {
    const bags batch;
    const auto given = values(scaled(million), 64);
    const auto weights = values(scaled(million));
    contest::share(batch.ids, batch.offsets, given, weights);
    const placed_table table(given, offset);
    time_assigned(timer, [&] { return batch.pooled(gf::unsqueeze<1>(weights) * table.rows(batch.ids)); });
}

void half_bags(const contest& timer, std::size_t offset, int64_t width = 64) {
    const bags batch;
    const tensor<gf::half, 2> given = gf::cast<gf::half>(values(scaled(million), width));
    contest::share(batch.ids, batch.offsets, given);
    const placed_table table(given, offset);
    time_assigned(timer, [&] { return batch.pooled(gf::cast<float>(table.rows(batch.ids))); });
}

const add_case ragged_bag("ragged_bag", [](const contest& timer) { weighted_bags(timer, 0); });
const add_case ragged_unaligned("ragged_unaligned",
                                [](const contest& timer) { weighted_bags(timer, malloc_alignment); });
const add_case half_bag("half_bag", [](const contest& timer) { half_bags(timer, 0); });
const add_case narrow_half("narrow_half", [](const contest& timer) { half_bags(timer, 0, 16); });
const add_case half_unaligned("half_unaligned", [](const contest& timer) { half_bags(timer, malloc_alignment); });

const add_case byte_bag("byte_bag", [](const contest& timer) {
    // FBGEMM's layout: each row has 64 codes, then its scale and its bias.
    const bags batch;
    const auto packed = values(scaled(million), 18);
    const auto codes = gf::view(reinterpret_cast<const std::uint8_t*>(packed.data()), {packed.shape(0), 64}, {72, 1});
    const auto of_row = [&](int word) {
        return gf::unsqueeze<1>(gf::gather<0>(gf::select<1>(packed, word), batch.ids));
    };
    contest::share(batch.ids, batch.offsets, packed);
    time_assigned(timer, [&] { return batch.pooled(of_row(16) * gf::index_select<0>(codes, batch.ids) + of_row(17)); });
});

struct batch_of_logits {
    tensor<float, 2> z = values(scaled(16384), 1000);
    tensor<int64_t, 2> labels = indices(1000, scaled(16384), 1);

    batch_of_logits() { contest::share(z, labels); }

    template <class Logits>
    auto operator()(const Logits& logits) const {
        return gf::mean(gf::logsumexp<1>(logits) - gf::squeeze<1>(gf::gather<1>(logits, labels)));
    }
};

const add_case cross_entropy("cross_entropy", [](const contest& timer) {
    const batch_of_logits loss;
    time_assigned(timer, [&] { return loss(gf::lazy(loss.z)); });
});
const add_case cross_entropy_grad("cross_entropy_grad", [](const contest& timer) {
    const batch_of_logits loss;
    time_fresh(timer, [&] { return gf::grad(loss, loss.z); });
});
const add_case softmax("softmax", [](const contest& timer) {
    const batch_of_logits in;
    time_assigned(timer, [&] { return gf::softmax<1>(in.z); });
});
const add_case argmax("argmax", [](const contest& timer) {
    const batch_of_logits in;
    time_assigned(timer, [&] { return gf::argmax<1>(in.z); });
});
const add_case topk("topk", [](const contest& timer) {
    const batch_of_logits in;
    time_fresh(timer, [&] { return gf::topk<1>(in.z, 8).values; });
});
const add_case cumsum("cumsum", [](const contest& timer) {
    const batch_of_logits in;
    time_fresh(timer, [&] { return gf::cumsum<1>(in.z); });
});
const add_case one_hot("one_hot", [](const contest& timer) {
    const batch_of_logits in;
    time_assigned(timer, [&] { return gf::one_hot<float>(gf::squeeze<1>(in.labels), 1000); });
});
const add_case compact("compact", [](const contest& timer) {
    const batch_of_logits in;
    time_fresh(timer, [&] { return gf::masked_select(in.z, gf::lazy(in.z) > 1); });
});

const add_case argsort("argsort", [](const contest& timer) {
    const auto keys = indices(scaled(million), scaled(4 * million));
    contest::share(keys);
    time_fresh(timer, [&] { return gf::argsort<0>(keys); });
});

const add_case attention("attention", [](const contest& timer) {
    const int64_t nodes = scaled(100'000);
    const auto features = values(nodes, 4, 16);
    const auto sending = values(nodes, 4);
    const auto receiving = values(nodes, 4);
    const auto from = indices(nodes, scaled(2 * million));
    const auto to = indices(nodes, scaled(2 * million));
    const gf::index_plan edges(to, nodes);
    contest::share(features, sending, receiving, from, to);
    time_assigned(timer, [&] {
        const auto scores = gf::leaky_relu(gf::index_select<0>(sending, from) + gf::index_select<0>(receiving, edges));
        const auto weights = gf::unsqueeze<2>(gf::segment_softmax<0>(scores, edges, nodes));
        return gf::segment_reduce<0>(weights * gf::index_select<0>(features, from), edges, nodes, gf::reduce::sum);
    });
});

}  // namespace
}  // namespace bench

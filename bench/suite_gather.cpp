// The suite's cases that read.

#include "libraries.hpp"
#include "plain.hpp"

namespace bench {
namespace {

void gather_last_of(const contest& timer, int64_t rows, int64_t side) {
    auto x = values(rows, side);
    auto y = values(rows, side);
    const auto i = indices(side, rows, side);
    contest::share(x, i);
    timer.run(y, bytes_of(x, y, i), bytes_of(i),
              {{"plain", [&] { plain::gather_last(y.data(), x.data(), i.data(), rows, side, side); }},
               {"gatherfuse", [&] { gf::assign(y, gf::gather<1>(x, i)); }},
               {"eigen", [&] {
                    for (int64_t r = 0; r < rows; ++r)
                        as_eigen(y).row(r) = as_eigen(x)(r, eigen_indices(i.data() + r * side, side));
                }}});
}

const add_case gather_last("gather_last", [](const contest& timer) { gather_last_of(timer, scaled(4096), 4096); });

const add_case tiny("tiny", [](const contest& timer) {
    const volatile int64_t side = 8;  // known only at run time, as a tensor's shape is
    gather_last_of(timer, side, side);
});

const add_case gather_first("gather_first", [](const contest& timer) {
    const int64_t rows = scaled(4096);
    const auto x = values(rows, 4096);
    auto y = values(rows, 4096);
    const auto i = indices(rows, rows, 4096);
    contest::share(x, i);
    timer.run(y, bytes_of(x, y, i), bytes_of(i),
              {{"plain", [&] { plain::gather_first(y.data(), x.data(), i.data(), rows, 4096); }},
               {"gatherfuse", [&] { gf::assign(y, gf::gather<0>(x, i)); }}});
});

const add_case gather_table("gather_table", [](const contest& timer) {
    const int64_t count = scaled(16 * million);
    auto x = values(scaled(64 * million));
    auto y = values(count);
    const auto i = indices(scaled(64 * million), count);
    contest::share(x, i);
    timer.run(y, bytes_of(x, y, i), bytes_of(i),
              {{"plain", [&] { plain::gather_last(y.data(), x.data(), i.data(), 1, count, 0); }},
               {"gatherfuse", [&] { gf::assign(y, gf::gather<0>(x, i)); }},
               {"xtensor", [&] { xt::noalias(y) = xt::index_view(x, i); }},
               {"eigen", [&] { as_eigen(y) = as_eigen(x)(eigen_indices(i)); }}});
});

const add_case select_rows("select_rows", [](const contest& timer) {
    const int64_t count = scaled(million);
    auto x = values(2 * scaled(100'000), 64);
    auto y = values(count, 64);
    const auto i = indices(2 * scaled(100'000), count);
    contest::share(x, i);
    timer.run(y, bytes_of(x, y, i), bytes_of(i),
              {{"plain", [&] { plain::select_rows(y.data(), x.data(), i.data(), count, 64); }},
               {"gatherfuse", [&] { gf::assign(y, gf::index_select<0>(x, i)); }},
               {"xtensor", [&] { xt::noalias(y) = xt::view(x, xt::keep(i), xt::all()); }},
               {"eigen", [&] { as_eigen(y) = as_eigen(x)(eigen_indices(i), Eigen::seqN(0, 64)); }}});
});

const add_case bag("bag", [](const contest& timer) {
    const int64_t bags = scaled(32768);
    auto table = values(scaled(million), 64);
    auto y = values(bags, 64);
    const auto ids = indices(scaled(million), bags, 32);
    contest::share(table, ids);
    timer.run(y, bytes_of(table, y, ids), bytes_of(ids),
              {{"plain", [&] { plain::bag(y.data(), table.data(), ids.data(), bags, 32, 64); }},
               {"gatherfuse", [&] { gf::assign(y, gf::sum<1>(gf::index_select<0>(table, ids))); }},
               {"eigen", [&] {
                    for (int64_t b = 0; b < bags; ++b)
                        as_eigen(y).row(b) =
                            as_eigen(table)(eigen_indices(ids.data() + b * 32, 32), Eigen::seqN(0, 64)).colwise().sum();
                }}});
});

const add_case edge_dot("edge_dot", [](const contest& timer) {
    const int64_t count = scaled(million);
    auto x = values(scaled(100'000), 64);
    auto y = values(count);
    const auto a = indices(scaled(100'000), count);
    const auto b = indices(scaled(100'000), count);
    contest::share(x, a, b);
    timer.run(
        y, bytes_of(x, y, a, b), bytes_of(a),
        {{"plain", [&] { plain::edge_dot(y.data(), x.data(), a.data(), b.data(), count, 64); }},
         {"gatherfuse", [&] { gf::assign(y, gf::sum<1>(gf::index_select<0>(x, a) * gf::index_select<0>(x, b))); }},
         {"eigen", [&] {
              for (int64_t e = 0; e < count; ++e) y(e) = (as_eigen(x).row(a(e)) * as_eigen(x).row(b(e))).sum();
          }}});
});

const add_case nll("nll", [](const contest& timer) {
    const int64_t rows = scaled(16384);
    const auto p = values(rows, 1000);
    const auto labels = indices(1000, rows, 1);
    auto loss = values(1);
    contest::share(p, labels);
    timer.run(loss, bytes_of(labels) + static_cast<double>(rows) * 64, bytes_of(labels),
              {{"plain", [&] { loss(0) = plain::nll(p.data(), labels.data(), rows, 1000); }},
               {"gatherfuse", [&] { loss(0) = gf::item(-gf::mean(gf::gather<1>(gf::log(p), labels))); }}});
});

const add_case lerp("lerp", [](const contest& timer) {
    const int64_t count = scaled(16 * million);
    auto t = values(4097);
    auto i = indices(4096, count);
    auto f = values(count);
    auto y = values(count);
    contest::share(t, i, f);
    timer.run(
        y, bytes_of(i, f, y), bytes_of(i),
        {{"plain", [&] { plain::lerp(y.data(), t.data(), i.data(), f.data(), count); }},
         {"gatherfuse",
          [&] { gf::assign(y, gf::gather<0>(t, i) * (1 - gf::lazy(f)) + gf::gather<0>(t, gf::lazy(i) + 1) * f); }},
         {"xtensor",
          [&] {
              xt::noalias(y) = xt::index_view(t, i) * (1 - f) + xt::index_view(xt::view(t, xt::range(1, 4097)), i) * f;
          }},
         {"eigen", [&] {
              as_eigen(y) = as_eigen(t)(eigen_indices(i)) * (1 - as_eigen(f)) +
                            as_eigen(t).tail(4096)(eigen_indices(i)) * as_eigen(f);
          }}});
});

}  // namespace
}  // namespace bench

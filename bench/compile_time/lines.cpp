// Eighteen lines of the kinds that dedicated kernels exist for, in one file.

#include <gatherfuse/gatherfuse.hpp>
#include <gatherfuse/interop/pointer.hpp>

struct operands {
    xt::xtensor<float, 1> v, w;
    xt::xtensor<double, 1> exact_v, exact_w;
    xt::xtensor<float, 2> x, y;
    xt::xtensor<float, 3> heads;
    xt::xtensor<std::int16_t, 2> shorts;
    xt::xtensor<std::uint8_t, 2> bytes;
    xt::xtensor<int, 1> column, row;
    xt::xtensor<std::int64_t, 1> ids;
    xt::xtensor<std::int64_t, 2> labels;
    gf::index_plan<1> groups;
};

void sparse_lines(operands& o) {
    const auto reduced = [&](const auto& e, auto reduction) {
        return gf::segment_reduce<0>(e, o.groups, o.groups.size(), reduction);
    };
    const auto weights = gf::unsqueeze<1>(o.w);
    gf::assign(o.v, reduced(gf::gather<0>(o.v, o.column) * o.w, gf::reduce::sum));
    gf::assign(o.exact_v, reduced(gf::gather<0>(o.exact_v, o.column) * o.exact_w, gf::reduce::sum));
    gf::assign(o.y, reduced(gf::index_select<0>(o.x, o.column) * weights, gf::reduce::sum));
    gf::assign(o.y, reduced(gf::index_select<0>(o.x, o.column) * weights, gf::reduce::amax));
    gf::assign(o.v, gf::sum<1>(gf::index_select<0>(o.x, o.row) * gf::index_select<0>(o.y, o.column)));
    gf::assign(o.y, reduced(gf::index_select<0>(o.x, o.ids) * weights, gf::reduce::sum));
    gf::assign(o.y, reduced(gf::cast<float>(gf::index_select<0>(o.shorts, o.ids)), gf::reduce::sum));
    const auto of_row = [&](const auto& values) { return gf::unsqueeze<1>(gf::gather<0>(values, o.ids)); };
    gf::assign(o.y, reduced(gf::index_select<0>(o.bytes, o.ids) * of_row(o.v) + of_row(o.w), gf::reduce::sum));
    const auto score = gf::leaky_relu(gf::index_select<0>(o.x, o.ids) + gf::index_select<0>(o.y, o.groups));
    const auto attention = gf::unsqueeze<2>(gf::segment_softmax<0>(score, o.groups, o.groups.size()));
    gf::assign(o.heads, reduced(gf::index_select<0>(o.heads, o.ids) * attention, gf::reduce::sum));
}

float dense_lines(operands& o) {
    const auto entropy = [&](auto z) {
        return gf::mean(gf::logsumexp<1>(z) - gf::squeeze<1>(gf::gather<1>(z, o.labels)));
    };
    o.y = gf::grad(entropy, o.x);
    gf::assign(o.y, gf::softmax<1>(o.x));
    o.ids = gf::argmax<1>(o.x);
    o.y = gf::topk<1>(o.x, 8).values;
    o.y = gf::cumsum<1>(o.x);
    gf::assign(o.y, gf::one_hot<float>(o.ids, 1000));
    o.v = gf::masked_select(o.x, gf::lazy(o.x) > 1);
    o.ids = gf::argsort<0>(o.ids);
    return gf::item(entropy(gf::lazy(o.x)));
}

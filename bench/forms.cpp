// usage: forms SEED COUNT [SCALE [PART]]
// Draws that many forms, and prints a JSON line for each whose name has PART in it: gatherfuse's time over that of the
// plain loop in its best order, both on one thread.

#include "forms.hpp"

#include <iostream>
#include <sstream>

namespace bench {
namespace {

/// The inputs of a form: a table, and a row for each entry of the indices.
template <class T, class Index>
struct inputs {
    explicit inputs(const form& drawn) : shape(drawn) {}

    form shape;
    layout packed = shape.strides == layout::columns ? layout::columns : layout::rows;
    matrix<T> table{shape.rows, shape.width, shape.strides};
    matrix<T> values{shape.entries, shape.width, shape.strides};
    matrix<T> weights{shape.entries, 1, layout::rows};
    xt::xtensor<Index, 1> index = draw_index<Index>(shape, shape.order, 1);
    xt::xtensor<Index, 1> other = draw_index<Index>(shape, spread::uniform, 2);
};

/// Sums of integers are 64-bit, for the plain loops too.
template <class T>
using sum_t = std::conditional_t<std::integral<T>, int64_t, T>;

template <class T>
runner clearing(matrix<T>& out) {
    return [&out] { std::ranges::fill(out.storage, T{}); };
}

/// `out` gets each row's total of `term`, in a register or column by column.
template <class T, class Term>
std::vector<runner> row_totals(matrix<T>& out, int64_t columns, Term term) {
    auto loops = both_orders(
        out.rows, columns, [=, y = out.storage.data()](int64_t r, int64_t c) { y[r] += term(r, c); }, clearing(out));
    loops[0] = [=, y = out.storage.data(), rows = out.rows] {
        for (int64_t r = 0; r < rows; ++r) {
            T total = 0;
            if (columns < 8) {
                for (int64_t c = 0; c < columns; ++c) total += term(r, c);
            } else {
#pragma omp simd reduction(+ : total)
                for (int64_t c = 0; c < columns; ++c) total += term(r, c);
            }
            y[r] = total;
        }
    };
    return loops;
}

// Wrappers give the same elements by way of shape functions.
constexpr auto as_it_is = [](auto& m) { return m.view(); };
constexpr auto transposed = [](auto& m) {
    return gf::transpose<0, 1>(gf::view(m.storage.data(), {m.columns, m.rows}, {m.column_step, m.row_step}));
};
constexpr auto sliced = [](auto& m) { return gf::slice<1>(m.view(), 0, m.columns); };
constexpr auto reshaped = [](auto& m) {
    return gf::reshape(
        gf::view(m.storage.data(), {2, m.rows / 2, m.columns}, {m.rows / 2 * m.row_step, m.row_step, m.column_step}),
        -1, m.columns);
};

template <class T, class Index, auto Wrap = as_it_is>
double pick(inputs<T, Index>& in) {
    matrix<T> out(in.shape.entries, in.shape.width, in.packed);
    return race(
        out.storage, [&] { gf::assign(out.view(), gf::index_select<0>(Wrap(in.table), in.index)); },
        both_orders(
            out.rows, out.columns,
            [y = out.raw(), x = in.table.raw(), i = in.index.data()](int64_t r, int64_t c) { y(r, c) = x(i[r], c); }));
}

template <class T, class Index, auto Wrap = as_it_is>
double add(inputs<T, Index>& in) {
    return race(
        in.table.storage, [&] { gf::index_add_<0>(in.table.view(), in.index, Wrap(in.values)); },
        both_orders(in.shape.entries, in.shape.width,
                    [y = in.table.raw(), x = in.values.raw(), i = in.index.data()](int64_t r, int64_t c) {
                        y(i[r], c) += x(r, c);
                    }));
}

template <class T, class Index>
double copy(inputs<T, Index>& in) {
    return race(
        in.table.storage, [&] { gf::index_copy_<0>(in.table.view(), in.index, in.values.view()); },
        both_orders(in.shape.entries, in.shape.width,
                    [y = in.table.raw(), x = in.values.raw(), i = in.index.data()](int64_t r, int64_t c) {
                        y(i[r], c) = x(r, c);
                    }));
}

template <class T, class Index, bool Planned>
double segment(inputs<T, Index>& in) {
    matrix<sum_t<T>> out(in.shape.rows, in.shape.width, in.packed);
    const auto groups = [&] {
        if constexpr (Planned)
            return gf::index_plan(in.index, out.rows);
        else
            return gf::lazy(in.index);
    }();
    return race(
        out.storage,
        [&] { gf::assign(out.view(), gf::segment_reduce<0>(in.values.view(), groups, out.rows, gf::reduce::sum)); },
        both_orders(
            in.shape.entries, in.shape.width,
            [y = out.raw(), x = in.values.raw(), i = in.index.data()](int64_t r, int64_t c) { y(i[r], c) += x(r, c); },
            clearing(out)));
}

template <class T, class Index, auto Wrap = as_it_is>
double column_sums(inputs<T, Index>& in) {
    matrix<sum_t<T>> out(in.shape.width, 1, layout::rows);
    return race(
        out.storage, [&] { gf::assign(gf::view(out.storage.data(), out.rows), gf::sum<0>(Wrap(in.values))); },
        row_totals(out, in.shape.entries, [x = in.values.raw()](int64_t c, int64_t r) { return x(r, c); }));
}

template <class T, class Index, auto Wrap = as_it_is>
double row_sums(inputs<T, Index>& in) {
    matrix<sum_t<T>> out(in.shape.entries, 1, layout::rows);
    return race(
        out.storage, [&] { gf::assign(gf::view(out.storage.data(), out.rows), gf::sum<1>(Wrap(in.values))); },
        row_totals(out, in.shape.width, in.values.raw()));
}

template <class T, class Index>
double pick_then_add(inputs<T, Index>& in) {
    matrix<T> out(in.shape.rows, in.shape.width, in.packed);
    return race(
        out.storage,
        [&] {
            gf::index_add_<0>(out.view(), in.index, gf::index_select<0>(in.table.view(), in.other) * in.weights.view());
        },
        both_orders(in.shape.entries, in.shape.width,
                    [y = out.raw(), x = in.table.raw(), w = in.weights.storage.data(), i = in.index.data(),
                     j = in.other.data()](int64_t r, int64_t c) { y(i[r], c) += x(j[r], c) * w[r]; }));
}

template <class T, class Index>
double pick_then_sum(inputs<T, Index>& in) {
    matrix<sum_t<T>> out(in.shape.entries, 1, layout::rows);
    return race(
        out.storage,
        [&] {
            gf::assign(gf::view(out.storage.data(), out.rows),
                       gf::sum<1>(gf::index_select<0>(in.table.view(), in.index) * in.values.view()));
        },
        row_totals(out, in.shape.width,
                   [x = in.table.raw(), v = in.values.raw(), i = in.index.data()](int64_t r, int64_t c) {
                       return x(i[r], c) * v(r, c);
                   }));
}

template <class T, class Index>
double broadcast_cube(inputs<T, Index>& in) {
    matrix<T> out(in.shape.entries, in.shape.width, in.packed);
    return race(
        out.storage, [&] { gf::assign(out.view(), gf::pow(in.values.view(), 3) + in.weights.view()); },
        both_orders(out.rows, out.columns,
                    [y = out.raw(), x = in.values.raw(), w = in.weights.storage.data()](int64_t r, int64_t c) {
                        y(r, c) = x(r, c) * x(r, c) * x(r, c) + w[r];
                    }));
}

template <class T, class Index>
double transposed_copy(inputs<T, Index>& in) {
    matrix<T> out(in.shape.width, in.shape.entries, in.packed);
    return race(
        out.storage, [&] { gf::assign(out.view(), gf::transpose<0, 1>(in.values.view())); },
        both_orders(out.rows, out.columns,
                    [y = out.raw(), x = in.values.raw()](int64_t r, int64_t c) { y(r, c) = x(c, r); }));
}

template <class T, class Index>
double cast_to_int(inputs<T, Index>& in) {
    matrix<int> out(in.shape.entries, in.shape.width, in.packed);
    return race(
        out.storage, [&] { gf::assign(out.view(), gf::cast<int>(in.values.view())); },
        both_orders(out.rows, out.columns, [y = out.raw(), x = in.values.raw()](int64_t r, int64_t c) {
            y(r, c) = static_cast<int>(x(r, c));
        }));
}

template <class T, class Index>
double take(inputs<T, Index>& in) {
    matrix<T> out(in.shape.entries * in.shape.width / 4, 1, layout::rows);
    const bool flat = in.shape.strides == layout::rows;
    const auto index = draw_index<Index>({1, in.shape.rows * in.shape.width, out.rows, layout::rows, in.shape.order},
                                         in.shape.order, 3);
    const auto plain = [flat, y = out.storage.data(), x = in.table.raw(), i = index.data(), count = out.rows,
                        width = in.shape.width] {
        for (int64_t k = 0; k < count; ++k) y[k] = flat ? x.data[i[k]] : x(i[k] / width, i[k] % width);
    };
    return race(out.storage,
                [&] { gf::assign(gf::view(out.storage.data(), out.rows), gf::take(in.table.view(), index)); }, {plain});
}

template <class T, class Index>
double running_sums(inputs<T, Index>& in) {
    const int64_t rows = in.shape.entries;
    const int64_t width = in.shape.width;
    std::vector<T> last(1);
    const auto plain = [&, rows, width, x = in.values.raw()] {
        auto sums = xt::xtensor<T, 1>::from_shape({static_cast<std::size_t>(rows * width)});
        T* const y = sums.data();
        for (int64_t c = 0; c < width; ++c) y[c] = x(0, c);
        for (int64_t r = 1; r < rows; ++r)
            for (int64_t c = 0; c < width; ++c) y[r * width + c] = y[(r - 1) * width + c] + x(r, c);
        last[0] = y[rows * width - 1];
    };
    return race(last, [&] { last[0] = static_cast<T>(gf::cumsum<0>(in.values.view())(rows - 1, width - 1)); }, {plain});
}

struct operation {
    std::string name;
    int64_t element_size;
    std::function<double(const form&)> run;
};

template <class T, class Index>
void add_operations(std::vector<operation>& all, const std::string& types) {
    const auto enter = [&](const std::string& name, double (*run)(inputs<T, Index>&)) {
        all.push_back({name + " " + types, sizeof(T), [run](const form& shape) {
                           inputs<T, Index> in(shape);
                           return run(in);
                       }});
    };
    enter("pick", pick<T, Index>);
    enter("add", add<T, Index>);
    enter("copy", copy<T, Index>);
    enter("segment", segment<T, Index, false>);
    enter("planned_segment", segment<T, Index, true>);
    enter("column_sums", column_sums<T, Index>);
    enter("row_sums", row_sums<T, Index>);
    enter("pick_then_add", pick_then_add<T, Index>);
    enter("pick_then_sum", pick_then_sum<T, Index>);
    if constexpr (std::same_as<T, float>) {
        enter("pick_of_transpose", pick<T, Index, transposed>);
        enter("pick_of_reshape", pick<T, Index, reshaped>);
        enter("add_of_slice", add<T, Index, sliced>);
        enter("column_sums_of_transpose", column_sums<T, Index, transposed>);
        enter("row_sums_of_reshape", row_sums<T, Index, reshaped>);
        enter("broadcast_cube", broadcast_cube<T, Index>);
        enter("transposed_copy", transposed_copy<T, Index>);
        enter("cast_to_int", cast_to_int<T, Index>);
        enter("take", take<T, Index>);
        enter("running_sums", running_sums<T, Index>);
    }
}

}  // namespace
}  // namespace bench

int main(int count, char** arguments) try {
    using namespace bench;
    if (count < 3) throw std::invalid_argument("usage: forms SEED COUNT [SCALE [PART]]");
    std::vector<operation> all;
    add_operations<float, int64_t>(all, "float/int64");
    add_operations<double, std::int32_t>(all, "double/int32");
    add_operations<std::int32_t, std::int32_t>(all, "int32/int32");
    gf::set_num_threads(1);
    std::mt19937_64 bits(std::stoull(arguments[1]));
    const double scale = count > 3 ? std::stod(arguments[3]) : 1;
    for (int left = std::stoi(arguments[2]); left > 0; --left) {
        const operation& drawn = all[bits() % all.size()];
        const auto width = static_cast<int64_t>(std::pow(301.0, static_cast<double>(bits() % 1000) / 1000));
        // Tables that fit in the second-level cache, in the third, and in none.
        const int64_t kib = std::array{64, 2048, 32768}[bits() % 3];
        const int64_t pairs = kib * 512 / drawn.element_size / width;
        const int64_t rows = 2 * std::max<int64_t>(1, static_cast<int64_t>(static_cast<double>(pairs) * scale));
        const auto strides = std::array{0U, 0U, 0U, 1U, 2U, 3U}[bits() % 6];
        const auto order = bits() % 3;
        std::ostringstream name;
        name << drawn.name << " width " << width << ' ' << std::array{"rows", "columns", "padded", "stepped"}[strides]
             << ' ' << std::array{"uniform", "sorted", "power_law"}[order] << ' ' << kib << " KiB";
        if (count > 4 && name.str().find(arguments[4]) == std::string::npos) continue;
        std::cout << R"({"form": ")" << name.str() << R"(", "ratio": )" << std::flush;
        std::cout << drawn.run({width, rows, rows * (kib > 2048 ? 1 : 4), static_cast<layout>(strides),
                                static_cast<spread>(order)})
                  << "}\n";
    }
    return 0;
} catch (const std::exception& error) {
    std::cerr << "\nforms: " << error.what() << '\n';
    return 1;
}

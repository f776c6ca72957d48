// Forms that the suite does not list, beside the plain loop: other types, widths, layouts, index orders and sizes.

#include <algorithm>

#include "harness.hpp"
#include "plain.hpp"

namespace bench {
namespace {

enum class spread : std::uint8_t { uniform, sorted, power_law };

struct form {
    std::string name;
    int64_t width;
    /// Elements of the table, and elements moved.
    int64_t table = 8 * million;
    int64_t moved = 32 * million;
    spread order = spread::uniform;

    [[nodiscard]] int64_t rows() const { return std::max<int64_t>(1, scaled(table) / width); }
    [[nodiscard]] int64_t count() const { return std::max<int64_t>(1, scaled(moved) / std::max<int64_t>(width, 4)); }

    template <class I>
    [[nodiscard]] tensor<I, 1> index() const {
        auto result = indices<I>(rows(), count());
        if (order == spread::sorted) std::sort(result.begin(), result.end());
        if (order == spread::power_law)
            for (I& k : result)
                k = static_cast<I>(
                        std::pow(static_cast<double>(rows()), static_cast<double>(k) / static_cast<double>(rows()))) -
                    1;
        return result;
    }
};

template <class T, class I>
void add_row_cases(const form& shape) {
    const int64_t width = shape.width;
    const add_case select("sweep/select_rows/" + shape.name, [=](const contest& timer) {
        const auto x = values<T>(shape.rows(), width);
        const auto i = shape.index<I>();
        auto y = values<T>(shape.count(), width);
        timer.run(y, 0, bytes_of(i),
                  {{"plain", [&] { plain::select_rows(y.data(), x.data(), i.data(), std::ssize(i), width); }},
                   {"gatherfuse", [&] { gf::assign(y, gf::index_select<0>(x, i)); }}});
    });
    const add_case add("sweep/add_rows/" + shape.name, [=](const contest& timer) {
        auto y = values<T>(shape.rows(), width);
        const auto i = shape.index<I>();
        const auto s = values<T>(shape.count(), width);
        timer.run(y, 0, bytes_of(i),
                  {{"plain", [&] { plain::add_rows(y.data(), i.data(), s.data(), std::ssize(i), width); }},
                   {"gatherfuse", [&] { gf::index_add_<0>(y, i, s); }}});
    });
    const add_case gnn("sweep/gnn/" + shape.name, [=](const contest& timer) {
        auto y = values<T>(shape.rows(), width);
        const auto x = values<T>(shape.rows(), width);
        const auto dst = shape.index<I>();
        const auto src = indices<I>(shape.rows(), shape.count());
        const auto w = values<T>(shape.count());
        timer.run(
            y, 0, bytes_of(dst),
            {{"plain", [&] { plain::gnn(y.data(), x.data(), src.data(), dst.data(), w.data(), std::ssize(w), width); }},
             {"gatherfuse", [&] { gf::index_add_<0>(y, dst, gf::index_select<0>(x, src) * gf::unsqueeze<1>(w)); }}});
    });
    const add_case dot("sweep/edge_dot/" + shape.name, [=](const contest& timer) {
        const auto x = values<T>(shape.rows(), width);
        const auto a = shape.index<I>();
        const auto b = indices<I>(shape.rows(), shape.count());
        auto y = values<T>(shape.count());
        timer.run(y, 0, bytes_of(a),
                  {{"plain", [&] { plain::edge_dot(y.data(), x.data(), a.data(), b.data(), std::ssize(a), width); }},
                   {"gatherfuse",
                    [&] { gf::assign(y, gf::sum<1>(gf::index_select<0>(x, a) * gf::index_select<0>(x, b))); }}});
    });
}

template <class T, class I>
void add_element_cases(const form& shape) {
    const add_case gather("sweep/gather/" + shape.name, [=](const contest& timer) {
        const auto x = values<T>(shape.rows());
        const auto i = shape.index<I>();
        auto y = values<T>(shape.count());
        timer.run(y, 0, bytes_of(i),
                  {{"plain", [&] { plain::gather_last(y.data(), x.data(), i.data(), 1, std::ssize(i), 0); }},
                   {"gatherfuse", [&] { gf::assign(y, gf::gather<0>(x, i)); }}});
    });
    const add_case add("sweep/scatter_add/" + shape.name, [=](const contest& timer) {
        auto y = values<T>(shape.rows());
        const auto i = shape.index<I>();
        const auto s = values<T>(shape.count());
        timer.run(y, 0, bytes_of(i),
                  {{"plain", [&] { plain::add_elements(y.data(), i.data(), s.data(), std::ssize(i)); }},
                   {"gatherfuse", [&] { gf::scatter_add_<0>(y, i, s); }}});
    });
}

void add_middle_cases() {
    const form shape{"", 32, million / 2, 2 * million};
    constexpr int64_t planes = 16;
    const add_case select("sweep/select_rows/middle", [=](const contest& timer) {
        const auto x = values(planes, shape.rows(), shape.width);
        const auto i = shape.index<int64_t>();
        auto y = values(planes, shape.count(), shape.width);
        const auto by_plane = [&] {
            for (int64_t p = 0; p < planes; ++p)
                plain::select_rows(&y(p, 0, 0), &x(p, 0, 0), i.data(), std::ssize(i), shape.width);
        };
        timer.run(y, 0, bytes_of(i),
                  {{"plain", by_plane}, {"gatherfuse", [&] { gf::assign(y, gf::index_select<1>(x, i)); }}});
    });
    const add_case add("sweep/add_rows/middle", [=](const contest& timer) {
        auto y = values(planes, shape.rows(), shape.width);
        const auto i = shape.index<int64_t>();
        const auto s = values(planes, shape.count(), shape.width);
        const auto by_plane = [&] {
            for (int64_t p = 0; p < planes; ++p)
                plain::add_rows(&y(p, 0, 0), i.data(), &s(p, 0, 0), std::ssize(i), shape.width);
        };
        timer.run(y, 0, bytes_of(i), {{"plain", by_plane}, {"gatherfuse", [&] { gf::index_add_<1>(y, i, s); }}});
    });
}

void add_column_major_cases() {
    constexpr auto columns = xt::layout_type::column_major;
    const form shape{"", 64};
    const add_case select("sweep/select_rows/column_major", [=](const contest& timer) {
        const auto x = values<float, columns>(shape.rows(), shape.width);
        const auto i = shape.index<int64_t>();
        auto y = values<float, columns>(shape.count(), shape.width);
        const auto by_column = [&] {
            for (int64_t j = 0; j < shape.width; ++j)
                plain::gather_last(&y(0, j), &x(0, j), i.data(), 1, std::ssize(i), 0);
        };
        timer.run(y, 0, bytes_of(i),
                  {{"plain", by_column}, {"gatherfuse", [&] { gf::assign(y, gf::index_select<0>(x, i)); }}});
    });
    const add_case add("sweep/add_rows/column_major", [=](const contest& timer) {
        auto y = values<float, columns>(shape.rows(), shape.width);
        const auto i = shape.index<int64_t>();
        const auto s = values<float, columns>(shape.count(), shape.width);
        const auto by_column = [&] {
            for (int64_t j = 0; j < shape.width; ++j) plain::add_elements(&y(0, j), i.data(), &s(0, j), std::ssize(i));
        };
        timer.run(y, 0, bytes_of(i), {{"plain", by_column}, {"gatherfuse", [&] { gf::index_add_<0>(y, i, s); }}});
    });
}

bool add_sweep() noexcept {
    for (const form& shape :
         {form{"width_3", 3}, form{"width_17", 17}, form{"width_300", 300},
          form{"sorted", 64, 8 * million, 32 * million, spread::sorted},
          form{"power_law", 64, 8 * million, 32 * million, spread::power_law}, form{"cached_3", 3, 4096, 32768},
          form{"cached_17", 17, 16384, 65536}, form{"cached_64", 64, 16384, 65536}})
        add_row_cases<float, int64_t>(shape);
    for (const form& shape :
         {form{"sorted", 1, 8 * million, 32 * million, spread::sorted},
          form{"power_law", 1, 8 * million, 32 * million, spread::power_law}, form{"cached", 1, 4096, 65536}})
        add_element_cases<float, int64_t>(shape);
    add_row_cases<double, std::int32_t>({"double_int32", 64});
    add_element_cases<double, std::int32_t>({"double_int32", 1});
    add_element_cases<double, std::int32_t>({"double_int32_cached", 1, 4096, 65536});
    add_middle_cases();
    add_column_major_cases();
    return true;
}

[[maybe_unused]] const bool added = add_sweep();

}  // namespace
}  // namespace bench

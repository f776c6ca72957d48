// A loop may work on more lanes than a row has, but must touch nothing beyond a tensor. Each one here ends where a page
// that cannot be read begins. Sanitizers do not see what a masked instruction touches.

#include <sys/mman.h>
#include <unistd.h>

#include <gatherfuse/interop/pointer.hpp>

#include "support/reference.hpp"

namespace {

template <class T, size_t N>
class fenced {
public:
    explicit fenced(const ref::array& values) {
        const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
        bytes_ = (values.data.size() * sizeof(T) / page + 2) * page;
        pages_ = static_cast<char*>(mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
        REQUIRE(static_cast<void*>(pages_) != MAP_FAILED);
        REQUIRE(mprotect(pages_ + bytes_ - page, page, PROT_NONE) == 0);
        data_ = reinterpret_cast<T*>(pages_ + bytes_ - page) - values.data.size();
        std::ranges::transform(values.data, data_, [](double value) { return static_cast<T>(value); });
        std::ranges::copy(values.shape, shape_.begin());
    }
    fenced(const fenced&) = delete;
    fenced& operator=(const fenced&) = delete;
    ~fenced() { munmap(pages_, bytes_); }

    [[nodiscard]] auto view() const {
        return std::apply([&](auto... extents) { return gf::view(data_, extents...); }, shape_);
    }

private:
    size_t bytes_ = 0;
    char* pages_ = nullptr;
    T* data_ = nullptr;
    std::array<int64_t, N> shape_{};
};

}  // namespace

TEMPLATE_TEST_CASE("rows that end at a closed page are picked, stored, reduced and scattered", "", float, double) {
    ref::generator random(180);
    const int64_t count = 3001;
    const int64_t size = 50;
    for (const int64_t width : {1, 2, 3, 4, 5, 6, 7, 9, 17, 35}) {
        INFO("rows of " << width);
        const ref::array table_values = random.values({size, width});
        const ref::array weight_values = random.values({count});
        const ref::array triple_values = random.values({count, 3, width});
        const fenced<TestType, 2> table(table_values);
        const fenced<TestType, 1> weights(weight_values);
        const fenced<TestType, 3> triples(triple_values);
        const fenced<TestType, 2> out(ref::array({count, width}));
        for (const bool sorted : {false, true}) {
            ref::array positions = random.indices({count}, size);
            positions.data.back() = size - 1;
            if (sorted) std::ranges::sort(positions.data);
            const fenced<int, 1> index(positions);
            const ref::array picked = ref::index_select(table_values, 0, positions);
            const ref::array scaled = ref::map(picked, ref::unsqueeze(weight_values, 1), std::multiplies<>{});

            gf::assign(out.view(), gf::index_select<0>(table.view(), index.view()));
            CHECK_SAME(out.view(), picked);
            gf::assign(out.view(), gf::index_select<0>(table.view(), index.view()) * gf::unsqueeze<1>(weights.view()));
            CHECK_SAME(out.view(), scaled);
            CHECK_SAME(gf::sum<1>(gf::index_select<0>(table.view(), index.view()) * out.view()),
                       ref::reduce(ref::map(picked, scaled, std::multiplies<>{}), 1, ref::reduction::sum));

            const ref::array added = ref::index_put(table_values, 0, positions, scaled, ref::reduction::sum);
            const fenced<TestType, 2> totals(table_values);
            gf::index_add_<0>(totals.view(), index.view(), out.view());
            CHECK_SAME(totals.view(), added);
            gf::assign(totals.view(), gf::index_add<0>(table.view(), gf::index_plan(index.view(), size), out.view()));
            CHECK_SAME(totals.view(), added);
        }
        gf::assign(out.view(), gf::sum<1>(triples.view() * triples.view()));
        CHECK_SAME(out.view(),
                   ref::reduce(ref::map(triple_values, triple_values, std::multiplies<>{}), 1, ref::reduction::sum));
    }
}

TEMPLATE_TEST_CASE("packed rows end at a closed page, and so does their matrix", "", float, double) {
    ref::generator random(181);
    for (const int64_t width : {2, 3, 4})
        for (int64_t count = 400; count < 408; ++count) {
            INFO(count << " rows of " << width);
            const ref::array point_values = random.values({count, width}, -9, 9);
            const ref::array matrix_values = random.values({width, width}, -9, 9);
            const fenced<TestType, 2> corners(point_values);
            const fenced<TestType, 2> matrix(matrix_values);
            const fenced<TestType, 2> out(point_values);
            gf::assign(out.view(), gf::matmul(corners.view(), matrix.view()));
            CHECK_SAME(out.view(), ref::reduce(ref::map(ref::unsqueeze(point_values, 2),
                                                        ref::unsqueeze(matrix_values, 0), std::multiplies<>{}),
                                               1, ref::reduction::sum));
        }
}

TEMPLATE_TEST_CASE("packed stores and spaced results end at a closed page", "", float, double) {
    ref::generator random(182);
    for (const int64_t width : {2, 3, 4})
        for (int64_t count = 400; count < 412; ++count) {
            INFO(count << " rows of " << width);
            const ref::array row_values = random.values({count, width}, -9, 9);
            const ref::array weight_values = random.values({width}, -9, 9);
            const ref::array positions = random.indices({width}, width);
            const fenced<TestType, 2> rows(row_values);
            const fenced<TestType, 1> weights(weight_values);
            const fenced<int, 1> list(positions);
            const fenced<TestType, 2> out(ref::array({count, width}));
            const fenced<TestType, 1> totals(ref::array({count}));
            gf::assign(out.view(), gf::index_select<1>(rows.view(), list.view()) * weights.view());
            CHECK_SAME(out.view(),
                       ref::map(ref::index_select(row_values, 1, positions), weight_values, std::multiplies<>{}));
            gf::assign(totals.view(), gf::sum<1>(rows.view() * weights.view()));
            CHECK_SAME(totals.view(),
                       ref::reduce(ref::map(row_values, weight_values, std::multiplies<>{}), 1, ref::reduction::sum));
        }
}

TEMPLATE_TEST_CASE("short rows and columns that end at a closed page are summed and searched", "", float, double) {
    ref::generator random(242);
    for (const int64_t terms : {2, 4, 6, 8, 11, 16, 32})
        for (const int64_t count : {3, 67, 1029}) {
            INFO(count << " rows of " << terms);
            const ref::array values = random.values({count, terms});
            const fenced<TestType, 2> rows(values);
            CHECK_SAME(gf::sum<1>(rows.view()), ref::reduce(values, 1, ref::reduction::sum));
            CHECK_SAME(gf::argmax<1>(rows.view()), ref::reduce(values, 1, ref::reduction::argmax));
            CHECK_SAME(gf::argmax<0>(rows.view()), ref::reduce(values, 0, ref::reduction::argmax));
        }
}

TEMPLATE_TEST_CASE("any list of columns widens short rows that end at a closed page", "", std::uint8_t, std::int16_t,
                   float, double) {
    ref::generator random(189);
    for (int64_t size = 1; size <= 17; ++size) {
        const int64_t length = random.between(4, size % 2 == 0 ? 20 : 70);
        INFO(size << " columns made into " << length);
        const int64_t count = 9000 / length + size;
        const ref::array values = random.values({count, size}, 0, 250);
        const auto list = random.indices({length}, size).as<int, 1>();
        const fenced<TestType, 2> x(values);
        const fenced<TestType, 2> out(ref::array({count, length}));
        gf::assign(out.view(), gf::index_select<1>(x.view(), list));
        CHECK_SAME(out.view(), ref::index_select(values, 1, list));
        CHECK_SAME(gf::index_select<1>(x.view(), list) - out.view(), ref::array({count, length}));
    }
}

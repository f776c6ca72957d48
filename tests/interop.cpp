#include <gatherfuse/interop/dlpack.hpp>
#include <gatherfuse/interop/eigen.hpp>
#include <gatherfuse/interop/mdspan.hpp>
#include <gatherfuse/interop/vector.hpp>

#include "support/reference.hpp"

TEST_CASE("pointers, vectors and spans") {
    std::vector<double> values = {1, 2, 3, 4, 5, 6};
    const std::vector<int> picks = {1, 1};
    CHECK_SAME(gf::view(values.data(), {3, 2}, {1, 3}), mat{{1, 4}, {2, 5}, {3, 6}});
    gf::index_add_<0>(gf::view(values, -1, 2), gf::view(picks), 10);
    gf::view(std::span(values).first(2)) = gf::view(picks) * 7;
    gf::view(values) += 1;
    CHECK(values == std::vector<double>{8, 8, 24, 25, 6, 7});
    CHECK(SHAPE_ERROR(gf::view(values, 4, 2)) == "reshape: [6] has 6 elements, which do not make shape [4, 2]");
    CHECK(SHAPE_ERROR(gf::view(static_cast<float*>(nullptr), 2)) ==
          "view: the pointer is null, but shape [2] has elements");
    CHECK(SHAPE_ERROR(gf::view(values.data(), -2)) == "view: shape [-2] has an extent below 0");
}

TEST_CASE("anything like an mdspan") {
    struct column_major_span {
        double* elements;
        static constexpr size_t rank() { return 2; }
        [[nodiscard]] double* data_handle() const { return elements; }
        static int extent(size_t /*dim*/) { return 2; }
        static int stride(size_t dim) { return dim == 0 ? 1 : 2; }
    };
    std::array<double, 4> values = {1, 2, 3, 4};
    gf::index_fill_<0>(gf::view(column_major_span{values.data()}), ivec{1}, 0);
    CHECK(values == std::array<double, 4>{1, 0, 3, 0});
}

namespace {
/// Three elements from the third on, as a sub-span's mapping may describe them.
struct offset_span {
    double* elements;
    bool strided = true;
    int spacing = 2;
    static constexpr size_t rank() { return 1; }
    [[nodiscard]] double* data_handle() const { return elements; }
    [[nodiscard]] bool is_strided() const { return strided; }
    [[nodiscard]] auto mapping() const {
        return [this](int i) { return 2 + spacing * i; };
    }
    static int extent(size_t /*dim*/) { return 3; }
    static int stride(size_t /*dim*/) { return 2; }
};

struct single_span {
    double* elements;
    static constexpr size_t rank() { return 0; }
    [[nodiscard]] double* data_handle() const { return elements; }
    static auto mapping() {
        return [] { return 5; };
    }
};
}  // namespace

TEST_CASE("an mdspan's mapping is honoured or refused") {
    std::array<double, 7> values = {0, 1, 2, 3, 4, 5, 6};
    CHECK_SAME(gf::view(offset_span{values.data()}), vec{2, 4, 6});
    CHECK(gf::item(gf::view(single_span{values.data()})) == 5);
    CHECK(contains(SHAPE_ERROR(gf::view(offset_span{values.data(), false})), "mapping is not strided"));
    CHECK(contains(SHAPE_ERROR(gf::view(offset_span{values.data(), true, 1})), "1 apart in dimension 0"));
}

TEST_CASE("Eigen's slices and diagonals have the elements that Eigen gives") {
    Eigen::MatrixXd m = Eigen::VectorXd::LinSpaced(36, 0, 35).reshaped(6, 6);
    const Eigen::Matrix<double, 6, 6, Eigen::RowMajor> rows = m;
    using stride = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;
    const Eigen::Map<const Eigen::MatrixXd, 0, stride> spaced(m.data(), 3, 3, stride(12, 2));
    // Eigen 3.4 gives no direct access to stepped slices.
    const auto check = []<class Dense>(const Dense& dense) {
        if constexpr (gf::eigen_storage<Dense>) {
            const Eigen::MatrixXd copy = dense;
            CHECK_SAME(gf::reshape(gf::view(dense), copy.rows(), copy.cols()), gf::view(copy));
        }
    };
    CHECK_SAME(gf::view(spaced.diagonal()), vec{0, 14, 28});
    check(m(1, Eigen::seq(1, 5, 2)));
    check(rows(Eigen::seq(5, 0, -2), 2));
    check(rows(Eigen::seq(0, 4, 2), Eigen::seq(1, 5, 3)));
    check(spaced.transpose().diagonal(1).array());
    check(spaced.diagonal(-1).transpose());
    check(m.block(0, 0, 0, 3));
    const Eigen::Ref<const Eigen::MatrixXd> named = rows * 2;
    check(named);
    Eigen::MatrixXcd waves = m * std::complex(1.0, 2.0);
    gf::view(waves.diagonal().imag()) = -1;
    CHECK((waves(1, 1) == std::complex(7.0, -1.0) && (waves.imag().array() < 0).count() == 6));
}

TEST_CASE("Eigen matrices, maps and blocks") {
    Eigen::MatrixXd m(3, 2);
    m << 1, 2, 3, 4, 5, 6;
    const Eigen::Vector2i rows(2, 0);
    CHECK_SAME(gf::index_select<0>(gf::view(m), gf::view(rows)), mat{{5, 6}, {1, 2}});
    CHECK_SAME(gf::view(m.row(1)), vec{3, 4});
    CHECK_SAME(gf::view(Eigen::Map<const Eigen::Matrix<double, 2, 3, Eigen::RowMajor>>(m.data())),
               mat{{1, 3, 5}, {2, 4, 6}});
    gf::index_add_<0>(gf::view(m.block(1, 0, 2, 2)), ivec{1, 1}, mat{{10, 20}, {1, 1}});
    CHECK_SAME(gf::view(m.transpose()), mat{{1, 3, 16}, {2, 4, 27}});
}

TEST_CASE("DLPack tensors") {
    std::array<double, 5> values = {0, 1, 2, 3, 4};
    std::array<int64_t, 2> shape = {2, 2};
    std::array<int64_t, 2> strides = {1, 2};
    DLManagedTensor managed{};
    DLTensor& packed =
        managed.dl_tensor = {values.data(), {kDLCPU, 0}, 2, {kDLFloat, 64, 1}, shape.data(), nullptr, sizeof(double)};
    const auto read = [&] { return ref::array(gf::view<const double, 2>(managed)); };
    CHECK_SAME(read(), mat{{1, 2}, {3, 4}});
    packed.strides = strides.data();
    gf::index_fill_<0>(gf::view<double, 2>(packed), ivec{0}, 9);
    CHECK(values == std::array<double, 5>{0, 9, 2, 9, 4});

    CHECK(SHAPE_ERROR(gf::view<double, 1>(packed)) == "view: the DLPack tensor has rank 2, not 1");
    CHECK(thrown<std::invalid_argument>([&] { static_cast<void>(gf::view<int, 2>(packed)); }) ==
          "view: the DLPack tensor holds float64, not int32");
    for (const int device : {3, 11, 13}) {
        std::memcpy(&packed.device.device_type, &device, sizeof device);  // older headers name only some
        CHECK_SAME(read(), mat{{9, 9}, {2, 4}});
    }
    struct {
        struct {
            std::uint32_t major;
        } version;
        std::uint64_t flags;
        DLTensor dl_tensor;
    } const later{{2}, 1, {}};
    CHECK(thrown<std::invalid_argument>([&] { static_cast<void>(gf::view<double, 2>(later)); }) ==
          "view: the DLPack tensor has major version 2, not 1");
    packed.byte_offset = 1;
    CHECK(contains(thrown<std::invalid_argument>(read), "not aligned to 8 bytes"));
    packed.device.device_type = kDLCUDA;
    CHECK(thrown<std::invalid_argument>(read) ==
          "view: the DLPack tensor is on device type 2, not on the CPU (1); copy it to the host");
}

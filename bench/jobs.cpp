// Whole jobs as their formulas read, each beside the loop that its author would otherwise write.

#include <gatherfuse/interop/members.hpp>

#include "harness.hpp"
#include "plain.hpp"

namespace bench {
namespace {

/// A size that the plain loop must not know at compile time, since no tensor's is known.
int64_t at_run_time(int64_t size) {
    benchmark::DoNotOptimize(size);
    return size;
}

const add_case springs("job/pair_forces", [](const contest& timer) {
    const int64_t points = scaled(100'000);
    const int64_t pairs = 20 * points;
    const auto x = values<double>(points, 3);
    const tensor<int64_t, 1> i = xt::arange(pairs) / 20;
    const tensor<int64_t, 1> j = (i + indices(400, pairs)) % points;
    auto force = x;
    const auto loop = [&, out = force.data(), at = x.data()] {
        std::fill_n(out, 3 * points, 0);
        for (int64_t k = 0; k < pairs; ++k) {
            const int64_t a = 3 * i.data()[k];
            const int64_t b = 3 * j.data()[k];
            const std::array d{at[a] - at[b], at[a + 1] - at[b + 1], at[a + 2] - at[b + 2]};
            const double strength = 1 / std::sqrt(d[0] * d[0] + d[1] * d[1] + d[2] * d[2] + 0.1);
            for (int c = 0; c < 3; ++c) out[a + c] += strength * d.data()[c], out[b + c] -= strength * d.data()[c];
        }
    };
    const auto apart = gf::index_select<0>(x, i) - gf::index_select<0>(x, j);
    const auto push = gf::unsqueeze<1>(gf::rsqrt(gf::sum<1>(apart * apart) + 0.1)) * apart;
    timer.run(force, 0, 0,
              {{"plain", loop}, {"gatherfuse", [&] {
                                     gf::assign(force,
                                                gf::index_add<0>(
                                                    gf::index_add<0>(gf::zeros<double>(points, 3), i, push), j, -push));
                                 }}});
});

const add_case deposit("job/deposit", [](const contest& timer) {
    const int64_t count = scaled(million);
    const int64_t side = at_run_time(256);
    const tensor<float, 2> at = (values(count, 2) - 0.5F) * 255.9F;
    auto grid = values(side, side);
    const auto loop = [&, cells = grid.data()] {
        for (int64_t k = 0; k < count; ++k) {
            const float y = at.data()[2 * k];
            const float x = at.data()[2 * k + 1];
            const std::array rows{static_cast<int64_t>(y), (static_cast<int64_t>(y) + 1) % side};
            const std::array columns{static_cast<int64_t>(x), (static_cast<int64_t>(x) + 1) % side};
            const std::array down{1 - (y - std::floor(y)), y - std::floor(y)};
            const std::array along{1 - (x - std::floor(x)), x - std::floor(x)};
            for (std::size_t corner = 0; corner < 4; ++corner)
                cells[rows[corner / 2] * side + columns[corner % 2]] += down[corner / 2] * along[corner % 2];
        }
    };
    const tensor<int, 2> corners = {{0, 0, 1, 1}, {0, 1, 0, 1}};
    const auto coordinate = [&](int d) { return gf::unsqueeze<1>(gf::select<1>(at, d)); };
    const auto cell = [&](int d) { return gf::cast<int>(coordinate(d)) + gf::select<0>(corners, d); };
    const auto share = [&](int d) {
        const auto part = coordinate(d) - gf::floor(coordinate(d));
        return gf::where(gf::select<0>(corners, d) == 1, part, 1 - part);
    };
    timer.run(grid, 0, 0, {{"plain", loop}, {"gatherfuse", [&] {
                                                 gf::scatter_nd_(grid, gf::at(cell(0), cell(1)), share(0) * share(1),
                                                                 gf::reduce::sum, gf::periodic);
                                             }}});
});

const add_case bilinear("job/bilinear", [](const contest& timer) {
    const int64_t count = scaled(million / 4);
    const int64_t side = at_run_time(512);
    const auto image = values(side, side, 3);
    const tensor<float, 1> y = xt::linspace<float>(0, 510, static_cast<std::size_t>(count));
    const tensor<float, 1> x = xt::fmod(y * 500, 510.0F);
    auto out = values(count, 3);
    const auto loop = [&] {
        for (int64_t k = 0; k < count; ++k) {
            const float down = y.data()[k] - std::floor(y.data()[k]);
            const float along = x.data()[k] - std::floor(x.data()[k]);
            const float* const top =
                image.data() + 3 * (static_cast<int64_t>(y.data()[k]) * side + static_cast<int64_t>(x.data()[k]));
            const float* const bottom = top + 3 * side;
            for (int c = 0; c < 3; ++c)
                out.data()[3 * k + c] = (1 - down) * ((1 - along) * top[c] + along * top[3 + c]) +
                                        down * ((1 - along) * bottom[c] + along * bottom[3 + c]);
        }
    };
    const auto down = gf::unsqueeze<1>(y - gf::floor(y));
    const auto along = gf::unsqueeze<1>(x - gf::floor(x));
    const auto pixel = [&](int row, int column) {
        return gf::gather_nd(image, gf::at(gf::cast<int>(y) + row, gf::cast<int>(x) + column));
    };
    const auto line = [&](int row) { return (1 - along) * pixel(row, 0) + along * pixel(row, 1); };
    timer.run(out, 0, 0,
              {{"plain", loop}, {"gatherfuse", [&] { gf::assign(out, (1 - down) * line(0) + down * line(1)); }}});
});

const add_case max_pool("job/max_pool", [](const contest& timer) {
    const int64_t rows = scaled(4096);
    const int64_t columns = at_run_time(256);
    const auto image = values(2 * rows, 2 * columns);
    auto out = values(rows, columns);
    const auto loop = [&] {
        for (int64_t r = 0; r < rows; ++r) {
            const float* const top = image.data() + 4 * r * columns;
            const float* const bottom = top + 2 * columns;
            for (int64_t c = 0; c < columns; ++c)
                out.data()[r * columns + c] =
                    std::max(std::max(top[2 * c], top[2 * c + 1]), std::max(bottom[2 * c], bottom[2 * c + 1]));
        }
    };
    timer.run(out, 0, 0,
              {{"plain", loop},
               {"gatherfuse", [&] { gf::assign(out, gf::amax<1, 3>(gf::reshape(image, rows, 2, columns, 2))); }}});
});

const add_case paged("job/paged_scores", [](const contest& timer) {
    constexpr int64_t page = 16;
    constexpr int64_t heads = 8;
    const int64_t width = at_run_time(64);
    const int64_t pages = scaled(256);
    const auto pool = values(2 * pages, page, heads, width);
    const auto table = indices(2 * pages, pages);
    const auto query = values(heads, width);
    auto scores = values(pages * page, heads);
    const auto loop = [&] {
        for (int64_t slot = 0; slot < pages * page * heads; ++slot) {
            const float* const key =
                pool.data() + (table.data()[slot / (page * heads)] * page * heads + slot % (page * heads)) * width;
            const float* const asked = query.data() + slot % heads * width;
            float sum = 0;
#pragma omp simd reduction(+ : sum)
            for (int64_t c = 0; c < width; ++c) sum += key[c] * asked[c];
            scores.data()[slot] = sum;
        }
    };
    timer.run(scores, 0, 0,
              {{"plain", loop},
               {"gatherfuse", [&] {
                    gf::assign(scores,
                               gf::sum<2>(gf::reshape(gf::index_select<0>(pool, table), -1, heads, width) * query));
                }}});
});

const add_case dot_softmax("job/dot_softmax", [](const contest& timer) {
    const int64_t nodes = scaled(20'000);
    const int64_t width = at_run_time(32);
    const auto x = values(nodes, width);
    const auto from = indices(nodes, 20 * nodes);
    const auto to = indices(nodes, 20 * nodes);
    auto weights = values(20 * nodes);
    auto scores = weights;
    const auto loop = [&] {
        plain::edge_dot(scores.data(), x.data(), from.data(), to.data(), 20 * nodes, width);
        plain::edge_softmax(weights.data(), scores.data(), to.data(), 20 * nodes, 1, nodes);
    };
    const auto dots = gf::sum<1>(gf::index_select<0>(x, from) * gf::index_select<0>(x, to));
    timer.run(weights, 0, 0,
              {{"plain", loop}, {"gatherfuse", [&] { gf::assign(weights, gf::segment_softmax<0>(dots, to, nodes)); }}});
});

const add_case dequantise("job/dequantise", [](const contest& timer) {
    const int64_t width = at_run_time(1024);
    const auto codes = indices<std::int8_t>(100, 8192, width);
    const auto scales = values(8192);
    const auto ids = indices(8192, scaled(512));
    auto out = values(ids.size(), width);
    const auto loop = [&, width, to = out.data()] {
        for (int64_t r = 0; r < std::ssize(ids); ++r) {
            const std::int8_t* const row = codes.data() + ids(r) * width;
            const float scale = scales(ids(r));
            for (int64_t c = 0, end = width; c < end; ++c) to[r * end + c] = scale * static_cast<float>(row[c]);
        }
    };
    timer.run(out, 0, 0, {{"plain", loop}, {"gatherfuse", [&] {
                                                gf::assign(out, gf::unsqueeze<1>(gf::gather<0>(scales, ids)) *
                                                                    gf::index_select<0>(codes, ids));
                                            }}});
});

const add_case sorted_edges("job/sorted_edges", [](const contest& timer) {
    const int64_t nodes = scaled(50'000);
    const int64_t width = at_run_time(48);
    const auto x = values(nodes, width);
    const auto from = indices(nodes, 16 * nodes);
    auto to = indices(nodes, 16 * nodes);
    std::sort(to.begin(), to.end());
    auto out = x;
    const auto loop = [&, width] {
        for (int64_t e = 0; e < 16 * nodes; ++e) {
            float* const sum = out.data() + to.data()[e] * width;
            const float* const row = x.data() + from.data()[e] * width;
#pragma omp simd
            for (int64_t c = 0; c < width; ++c) sum[c] += row[c];
        }
    };
    timer.run(out, 0, 0,
              {{"plain", loop}, {"gatherfuse", [&] { gf::index_add_<0>(out, to, gf::index_select<0>(x, from)); }}});
});

/// Keys below `bound`, of which key `k` is drawn in proportion to `1 / (k + 1)`.
tensor<int64_t, 1> skewed_keys(int64_t bound, int64_t count) {
    return xt::cast<int64_t>(xt::pow(static_cast<double>(bound), values<double>(count) - 0.5)) - 1;
}

const add_case skewed_rows("job/skewed_rows", [](const contest& timer) {
    const int64_t count = scaled(million / 2);
    const int64_t width = at_run_time(64);
    const auto rows = values(count, width);
    const auto to = skewed_keys(count / 4, count);
    auto out = values(count / 4, width);
    const auto loop = [&, width] {
        for (int64_t e = 0; e < count; ++e) {
            float* const sum = out.data() + to.data()[e] * width;
            const float* const row = rows.data() + e * width;
#pragma omp simd
            for (int64_t c = 0; c < width; ++c) sum[c] += row[c];
        }
    };
    timer.run(out, 0, 0, {{"plain", loop}, {"gatherfuse", [&] { gf::index_add_<0>(out, to, rows); }}});
});

const add_case skewed_elements("job/skewed_elements", [](const contest& timer) {
    const int64_t count = scaled(8 * million);
    const auto weights = values(count);
    const auto to = skewed_keys(count / 4, count);
    auto out = values(count / 4);
    const auto loop = [&] {
        for (int64_t e = 0; e < count; ++e) out.data()[to.data()[e]] += weights.data()[e];
    };
    timer.run(out, 0, 0, {{"plain", loop}, {"gatherfuse", [&] { gf::scatter_add_<0>(out, to, weights); }}});
});

const add_case distances("job/centre_distances", [](const contest& timer) {
    const int64_t points = scaled(32'768);
    const int64_t width = at_run_time(128);
    const auto x = values(points, width);
    const auto centres = values(100, width);
    const auto labels = indices(100, points);
    auto out = values(points);
    const auto loop = [&, width] {
        for (int64_t p = 0; p < points; ++p) {
            const float* const point = x.data() + p * width;
            const float* const centre = centres.data() + labels.data()[p] * width;
            float sum = 0;
#pragma omp simd reduction(+ : sum)
            for (int64_t c = 0; c < width; ++c) sum += (point[c] - centre[c]) * (point[c] - centre[c]);
            out.data()[p] = sum;
        }
    };
    const auto d = x - gf::index_select<0>(centres, labels);
    timer.run(out, 0, 0, {{"plain", loop}, {"gatherfuse", [&] { gf::assign(out, gf::sum<1>(d * d)); }}});
});

const add_case triangles("job/triangle_products", [](const contest& timer) {
    const int64_t nodes = scaled(200'000);
    const int64_t count = 2 * nodes;
    const auto u = values<double>(nodes);
    const auto stiffness = values<double>(count, 3, 3);
    const tensor<int64_t, 2> corners = (gf::unsqueeze<1>(gf::arange(count) / 2) + gf::arange(3) * 450) % nodes;
    auto out = u;
    const auto loop = [&, sums = out.data(), at = u.data()] {
        for (int64_t e = 0; e < count; ++e) {
            const int64_t* const node = corners.data() + 3 * e;
            const std::array own{at[node[0]], at[node[1]], at[node[2]]};
            for (int64_t a = 0; a < 3; ++a) {
                const double* const row = stiffness.data() + 9 * e + 3 * a;
                sums[node[a]] += row[0] * own[0] + row[1] * own[1] + row[2] * own[2];
            }
        }
    };
    const auto products = gf::sum<2>(stiffness * gf::unsqueeze<1>(gf::index_select<0>(u, corners)));
    timer.run(out, 0, 0, {{"plain", loop}, {"gatherfuse", [&] { gf::index_add_<0>(out, corners, products); }}});
});

const add_case deformation("job/element_gradients", [](const contest& timer) {
    const int64_t nodes = scaled(200'000);
    const int64_t count = 2 * nodes;
    const auto moved = values<double>(nodes, 3);
    const auto slopes = values<double>(count, 4, 3);
    const tensor<int64_t, 2> corners = (gf::unsqueeze<1>(gf::arange(count) / 2) + gf::arange(4) * 450) % nodes;
    auto out = values<double>(count, 3, 3);
    const auto loop = [&] {
        for (int64_t e = 0; e < count; ++e) {
            std::array<double, 9> sums{};
            for (int64_t a = 0; a < 4; ++a) {
                const double* const node = moved.data() + 3 * corners.data()[4 * e + a];
                const double* const slope = slopes.data() + 12 * e + 3 * a;
                for (int i = 0; i < 3; ++i)
                    for (int j = 0; j < 3; ++j) sums.data()[3 * i + j] += node[i] * slope[j];
            }
            std::copy(sums.begin(), sums.end(), out.data() + 9 * e);
        }
    };
    const auto gradients = gf::matmul(gf::transpose<1, 2>(gf::index_select<0>(moved, corners)), slopes);
    timer.run(out, 0, 0, {{"plain", loop}, {"gatherfuse", [&] { gf::assign(out, gradients); }}});
});

/// The sum of `count` runs of `width` adjacent values.
void add_runs(double* sums, const double* x, int64_t count, int64_t width) {
    std::fill_n(sums, width, 0);
    for (int64_t r = 0; r < count; ++r)
        for (int64_t c = 0; c < width; ++c) sums[c] += x[r * width + c];
}

const add_case narrow("job/column_sums", [](const contest& timer) {
    const int64_t width = at_run_time(4);
    const auto x = values<double>(scaled(million), width);
    auto sums = values<double>(width);
    timer.run(sums, 0, 0,
              {{"plain", [&] { add_runs(sums.data(), x.data(), scaled(million), width); }},
               {"gatherfuse", [&] { gf::assign(sums, gf::sum<0>(x)); }}});
});

const add_case by_columns("job/column_major", [](const contest& timer) {
    const int64_t rows = at_run_time(2048);
    const auto x = values<double, xt::layout_type::column_major>(rows, scaled(1024));
    auto sums = values<double>(rows);
    timer.run(sums, 0, 0,
              {{"plain", [&] { add_runs(sums.data(), x.data(), scaled(1024), rows); }},
               {"gatherfuse", [&] { gf::assign(sums, gf::sum<1>(x)); }}});
});

const add_case normalise("job/broadcast_pow", [](const contest& timer) {
    const int64_t rows = scaled(2048);
    const int64_t columns = at_run_time(2048);
    const auto x = values(rows, columns);
    const auto degree = values(columns);
    auto out = x;
    const auto loop = [&] {
        const tensor<float, 1> factor = xt::pow(degree, -0.5F);
        for (int64_t r = 0; r < rows; ++r)
            for (int64_t c = 0; c < columns; ++c)
                out.data()[r * columns + c] = x.data()[r * columns + c] * factor.data()[c];
    };
    timer.run(out, 0, 0, {{"plain", loop}, {"gatherfuse", [&] { gf::assign(out, x * gf::pow(degree, -0.5)); }}});
});

const add_case rotate_points("job/rotate_points", [](const contest& timer) {
    const int64_t count = scaled(1'000'000);
    const auto points = values(count, 3);
    const auto rotation = values(3, 3);
    auto out = values(count, 3);
    const auto loop = [&, count, from = points.data()] {
        std::array<float, 9> m{};
        std::ranges::copy(rotation, m.begin());
        float* const to = out.data();
#pragma omp simd
        for (int64_t k = 0; k < count; ++k) {
            const float x = from[3 * k];
            const float y = from[3 * k + 1];
            const float z = from[3 * k + 2];
            to[3 * k] = x * m[0] + y * m[3] + z * m[6];
            to[3 * k + 1] = x * m[1] + y * m[4] + z * m[7];
            to[3 * k + 2] = x * m[2] + y * m[5] + z * m[8];
        }
    };
    timer.run(out, 0, 0, {{"plain", loop}, {"gatherfuse", [&] { gf::assign(out, gf::matmul(points, rotation)); }}});
});

const add_case linear_layer("job/linear_layer", [](const contest& timer) {
    constexpr std::size_t outputs = 32;
    const int64_t rows = scaled(100'000);
    const int64_t inputs = at_run_time(12);
    const auto x = values(rows, inputs);
    const auto weights = values(outputs, inputs);
    auto out = values(rows, outputs);
    const auto loop = [&] {
        const tensor<float, 2> turned = xt::transpose(weights);
        for (int64_t r = 0; r < rows; ++r) {
            std::array<float, outputs> sums{};
            const float* column = turned.data();
            for (int64_t k = 0; k < inputs; ++k, column += outputs) {
                const float value = x.data()[r * inputs + k];
#pragma omp simd
                for (std::size_t c = 0; c < outputs; ++c) sums[c] += value * column[c];
            }
            std::ranges::copy(sums, out.data() + r * int64_t{outputs});
        }
    };
    timer.run(out, 0, 0,
              {{"plain", loop}, {"gatherfuse", [&] { gf::assign(out, gf::matmul(x, gf::transpose<0, 1>(weights))); }}});
});

const add_case drift("job/struct_drift", [](const contest& timer) {
    struct particle {
        std::array<float, 3> position;
        float mass;
    };
    auto storage = values(scaled(100'000), 4);
    const std::span particles(reinterpret_cast<particle*>(storage.data()), storage.shape(0));
    const auto velocity = values(particles.size(), 3);
    const auto loop = [&] {
        for (std::size_t k = 0; k < particles.size(); ++k)
            for (std::size_t c = 0; c < 3; ++c) particles[k].position[c] += 0.1F * velocity.data()[3 * k + c];
    };
    timer.run(storage, 0, 0,
              {{"plain", loop},
               {"gatherfuse", [&] { gf::view(particles, &particle::position) += 0.1F * gf::lazy(velocity); }}});
});

const add_case image_planes("job/image_planes", [](const contest& timer) {
    const int64_t count = scaled(1'000'000);
    const tensor<std::uint8_t, 2> pixels = indices(256, count, 3);
    const auto mean = values(3, 1);
    const auto scale = values(3, 1);
    auto planes = values(3, count);
    const auto loop = [&, count, from = pixels.data(), to = planes.data()] {
        const std::array shift{mean(0, 0), mean(1, 0), mean(2, 0)};
        const std::array factor{scale(0, 0), scale(1, 0), scale(2, 0)};
#pragma omp simd
        for (int64_t k = 0; k < count; ++k)
            for (int64_t c = 0; c < 3; ++c)
                to[c * count + k] = (static_cast<float>(from[3 * k + c]) - shift.data()[c]) * factor.data()[c];
    };
    const auto line = [&] { gf::assign(planes, (gf::cast<float>(gf::transpose<0, 1>(pixels)) - mean) * scale); };
    timer.run(planes, 0, 0, {{"plain", loop}, {"gatherfuse", line}});
});

const add_case complex_products("job/complex_products", [](const contest& timer) {
    const int64_t count = scaled(1'000'000);
    const auto a = values(count, 2);
    const auto b = values(count, 2);
    auto products = values(count, 2);
    const auto loop = [&, count, x = a.data(), y = b.data()] {
        float* const to = products.data();
#pragma omp simd
        for (int64_t k = 0; k < count; ++k) {
            const float real = x[2 * k] * y[2 * k] - x[2 * k + 1] * y[2 * k + 1];
            const float imaginary = x[2 * k] * y[2 * k + 1] + x[2 * k + 1] * y[2 * k];
            to[2 * k] = real, to[2 * k + 1] = imaginary;
        }
    };
    const auto re = [](const auto& z) { return gf::select<1>(z, 0); };
    const auto im = [](const auto& z) { return gf::select<1>(z, 1); };
    const auto line = [&] { products = gf::stack<1>(re(a) * re(b) - im(a) * im(b), re(a) * im(b) + im(a) * re(b)); };
    timer.run(products, 0, 0, {{"plain", loop}, {"gatherfuse", line}});
});

const add_case cross_products("job/cross_products", [](const contest& timer) {
    const int64_t count = scaled(1'000'000);
    const auto u = values(count, 3);
    const auto v = values(count, 3);
    const tensor<int, 1> next = {1, 2, 0};
    const tensor<int, 1> last = {2, 0, 1};
    auto products = values(count, 3);
    const auto loop = [&, count, a = u.data(), b = v.data()] {
        float* const to = products.data();
#pragma omp simd
        for (int64_t k = 0; k < 3 * count; k += 3) {
            const float x = a[k + 1] * b[k + 2] - a[k + 2] * b[k + 1];
            const float y = a[k + 2] * b[k] - a[k] * b[k + 2];
            const float z = a[k] * b[k + 1] - a[k + 1] * b[k];
            to[k] = x, to[k + 1] = y, to[k + 2] = z;
        }
    };
    const auto half = [&](const auto& of_u, const auto& of_v) {
        return gf::index_select<1>(u, of_u) * gf::index_select<1>(v, of_v);
    };
    const auto line = [&] { gf::assign(products, half(next, last) - half(last, next)); };
    timer.run(products, 0, 0, {{"plain", loop}, {"gatherfuse", line}});
});

const add_case best_of_eight("job/best_of_eight", [](const contest& timer) {
    constexpr int experts = 8;
    const int64_t tokens = scaled(500'000);
    const auto scores = values(tokens, experts);
    auto chosen = indices(experts, tokens);
    // The compiler vectorises this only as long as it has no pragma, and no store may change `count`.
    const auto loop = [&] {
        const float* __restrict row = scores.data();
        int64_t* __restrict const to = chosen.data();
        for (int64_t k = 0, count = tokens; k < count; ++k, row += experts) {
            int best = 0;
            float top = -1e30F;
            for (int e = 0; e < experts; ++e)
                if (const float next = row[e]; next > top) top = next, best = e;
            to[k] = best;
        }
    };
    const auto line = [&] { gf::assign(chosen, gf::argmax<1>(scores)); };
    timer.run(chosen, 0, 0, {{"plain", loop}, {"gatherfuse", line}});
});

const add_case pooled_points("job/pooled_points", [](const contest& timer) {
    const int64_t points = scaled(200'000);
    const int64_t voxels = points / 10;
    const int64_t width = at_run_time(32);
    const auto features = values(points, width);
    const auto voxel = indices(voxels, points);
    auto chosen = indices(points, voxels, width);
    auto tops = values(voxels, width);
    const auto loop = [&, points, width] {
        tops.fill(-1e30F);
        chosen.fill(-1);
        for (int64_t k = 0; k < points; ++k) {
            const float* __restrict const row = features.data() + k * width;
            float* __restrict const top = tops.data() + voxel(k) * width;
            int64_t* __restrict const best = chosen.data() + voxel(k) * width;
#pragma omp simd
            for (int64_t c = 0; c < width; ++c) {
                const float next = row[c];
                const float held = top[c];
                best[c] ^= (best[c] ^ k) & -int64_t{next > held};
                top[c] = next > held ? next : held;
            }
        }
    };
    const auto line = [&] { gf::assign(chosen, gf::segment_argmax<0>(features, voxel, voxels)); };
    timer.run(chosen, 0, 0, {{"plain", loop}, {"gatherfuse", line}});
});

const add_case padding("job/cleared_padding", [](const contest& timer) {
    const int64_t tokens = scaled(32'768);
    const int64_t width = at_run_time(256);
    const tensor<bool, 1> is_padding = gf::arange(tokens) % 512 >= 400;
    auto states = values(tokens, width);
    const auto loop = [&, tokens, width] {
        for (int64_t k = 0; k < tokens; ++k)
            if (is_padding(k)) std::fill_n(states.data() + k * width, width, 0.F);
    };
    const auto line = [&] { gf::masked_fill_(states, gf::unsqueeze<1>(is_padding), 0.F); };
    timer.run(states, 0, 0, {{"plain", loop}, {"gatherfuse", line}});
});

const add_case sorted_corners("job/sorted_corners", [](const contest& timer) {
    const int64_t count = scaled(1'000'000);
    const tensor<int, 2> faces = xt::cast<int>(indices(count, count, 3));
    auto sorted = faces;
    const auto loop = [&, count, from = faces.data()] {
        int* const to = sorted.data();
#pragma omp simd
        for (int64_t k = 0; k < 3 * count; k += 3) {
            const int a = from[k];
            const int b = from[k + 1];
            const int c = from[k + 2];
            const int low = std::min(a, b);
            const int high = std::max(a, b);
            const int rest = std::min(high, c);
            to[k] = std::min(low, rest), to[k + 1] = std::max(low, rest), to[k + 2] = std::max(high, c);
        }
    };
    const auto line = [&] { sorted = gf::sort<1>(faces).values; };
    timer.run(sorted, 0, 0, {{"plain", loop}, {"gatherfuse", line}});
});

const add_case grey_levels("job/grey_levels", [](const contest& timer) {
    using byte = std::uint8_t;
    const int64_t count = scaled(2'000'000);
    const tensor<byte, 2> pixels = indices<byte>(256, count, 3);
    tensor<byte, 1> grey = xt::zeros<byte>({count});
    const auto loop = [&] {
        // A store of a byte might change a capture, for all the compiler knows, so it vectorises only with locals.
        const byte* const from = pixels.data();
        byte* const to = grey.data();
#pragma omp simd
        for (int64_t k = 0; k < count; ++k)
            to[k] = static_cast<byte>((77 * from[3 * k] + 150 * from[3 * k + 1] + 29 * from[3 * k + 2]) >> 8);
    };
    const auto channel = [&](int number) { return gf::select<1>(pixels, number); };
    const auto line = [&] {
        gf::assign(grey, gf::cast<byte>((77 * channel(0) + 150 * channel(1) + 29 * channel(2)) >> 8));
    };
    timer.run(grey, 0, 0, {{"plain", loop}, {"gatherfuse", line}});
});

const add_case convolution("job/convolution", [](const contest& timer) {
    const int64_t rows = scaled(1024);
    const int64_t columns = at_run_time(1024);
    const auto image = values(rows, columns);
    const auto weights = values(3, 3);
    auto blurred = values(rows, columns);
    const auto loop = [&, rows, columns] {
        std::array<float, 9> w{};
        std::ranges::copy(weights, w.begin());
        for (int64_t row = 0; row < rows; ++row) {
            const float* const above = &image(std::max<int64_t>(row - 1, 0), 0);
            const float* const here = &image(row, 0);
            const float* const below = &image(std::min(row + 1, rows - 1), 0);
            const auto total = [=](int64_t left, int64_t middle, int64_t right) {
                return above[left] * w[0] + above[middle] * w[1] + above[right] * w[2] + here[left] * w[3] +
                       here[middle] * w[4] + here[right] * w[5] + below[left] * w[6] + below[middle] * w[7] +
                       below[right] * w[8];
            };
            float* const to = &blurred(row, 0);
            to[0] = total(0, 0, 1);
#pragma omp simd
            for (int64_t k = 1; k < columns - 1; ++k) to[k] = total(k - 1, k, k + 1);
            to[columns - 1] = total(columns - 2, columns - 1, columns - 1);
        }
    };
    const auto around = [](int64_t size) { return gf::unsqueeze<1>(gf::arange(size)) + gf::arange(3) - 1; };
    const auto line = [&] {
        const auto window_rows = gf::index_select<0>(image, around(rows), gf::clamp);
        gf::assign(blurred, gf::sum<1, 3>(gf::index_select<2>(window_rows, around(columns), gf::clamp) *
                                          gf::unsqueeze<1>(weights)));
    };
    timer.run(blurred, 0, 0, {{"plain", loop}, {"gatherfuse", line}});
});

const add_case rotary("job/rotary", [](const contest& timer) {
    const int64_t tokens = scaled(2048);
    const int64_t heads = 8;
    const int64_t width = at_run_time(128);
    const auto x = values(tokens, heads, width);
    const auto cosines = values(4096, width);
    const auto sines = values(4096, width);
    const auto places = indices(4096, tokens);
    const tensor<int64_t, 1> other_half = (gf::arange(width) + width / 2) % width;
    auto turned = values(tokens, heads, width);
    const auto loop = [&, width] {
        for (int64_t row = 0; row < tokens * heads; ++row) {
            const float* const from = x.data() + row * width;
            const float* const cosine = cosines.data() + places(row / heads) * width;
            const float* const sine = sines.data() + places(row / heads) * width;
            float* const to = turned.data() + row * width;
#pragma omp simd
            for (int64_t a = 0; a < width / 2; ++a) {
                const int64_t b = a + width / 2;
                const float first = from[a] * cosine[a] + from[b] * sine[a];
                const float second = from[b] * cosine[b] + from[a] * sine[b];
                to[a] = first, to[b] = second;
            }
        }
    };
    const auto angles = [&](const auto& table) { return gf::unsqueeze<1>(gf::index_select<0>(table, places)); };
    const auto line = [&] {
        gf::assign(turned, x * angles(cosines) + gf::index_select<2>(x, other_half) * angles(sines));
    };
    timer.run(turned, 0, 0, {{"plain", loop}, {"gatherfuse", line}});
});

const add_case delays("job/row_shifts", [](const contest& timer) {
    const int64_t rows = scaled(4096);
    const int64_t length = at_run_time(1000);
    const auto x = values(rows, length);
    const auto shifts = indices(length, rows);
    auto rolled = values(rows, length);
    const auto loop = [&] {
        for (int64_t row = 0; row < rows; ++row) {
            const float* const from = x.data() + row * length;
            std::rotate_copy(from, from + shifts(row), from + length, rolled.data() + row * length);
        }
    };
    const auto line = [&] {
        gf::assign(rolled, gf::gather<1>(x, gf::unsqueeze<1>(shifts) + gf::arange(length), gf::periodic));
    };
    timer.run(rolled, 0, 0, {{"plain", loop}, {"gatherfuse", line}});
});

const add_case upsampling("job/upsample", [](const contest& timer) {
    const int64_t planes = scaled(64);
    const int64_t side = at_run_time(128);
    const auto x = values(planes, side, side);
    const tensor<int64_t, 1> nearest = gf::arange(2 * side) / 2;
    auto larger = values(planes, 2 * side, 2 * side);
    const auto loop = [&, side] {
        for (int64_t row = 0; row < planes * 2 * side; ++row) {
            const float* const from = x.data() + row / 2 * side;
            float* const to = larger.data() + row * 2 * side;
#pragma omp simd
            for (int64_t c = 0; c < side; ++c) to[2 * c] = to[2 * c + 1] = from[c];
        }
    };
    const auto line = [&] { gf::assign(larger, gf::index_select<2>(gf::index_select<1>(x, nearest), nearest)); };
    timer.run(larger, 0, 0, {{"plain", loop}, {"gatherfuse", line}});
});

const add_case heat("job/stencil_in_place", [](const contest& timer) {
    const int64_t rows = scaled(4096);
    const int64_t columns = at_run_time(1024);
    auto u = values(rows, columns);
    auto old_rows = values(2, columns);
    const auto loop = [&] {
        float* above = old_rows.data();
        float* here = above + columns;
        std::copy_n(u.data(), columns, above);
        for (int64_t r = 1; r < rows - 1; ++r, std::swap(above, here)) {
            float* const row = u.data() + r * columns;
            std::copy_n(row, columns, here);
#pragma omp simd
            for (int64_t c = 1; c < columns - 1; ++c)
                row[c] = 0.25F * (above[c] + row[c + columns] + here[c - 1] + here[c + 1]);
        }
    };
    const auto shifted = [&](int64_t r, int64_t c) {
        return gf::slice<1>(gf::slice<0>(u, 1 + r, rows - 1 + r), 1 + c, columns - 1 + c);
    };
    const auto step = [&] {
        gf::assign(shifted(0, 0), 0.25F * (shifted(-1, 0) + shifted(1, 0) + shifted(0, -1) + shifted(0, 1)));
    };
    timer.run(u, 0, 0, {{"plain", loop}, {"gatherfuse", step}});
});

}  // namespace
}  // namespace bench

// The worked examples of gather and scatter_.

#include "support/program.hpp"

using namespace example;

namespace {

template <class Call>
void show(const char* text, const Call& call) {
    std::cout << text << '\n';
    try {
        std::cout << call() << "\n\n";
    } catch (const gf::shape_error& error) {
        std::cout << "shape_error: " << error.what() << "\n\n";
    }
}

#define SHOW(...) show(#__VA_ARGS__, [&] { return __VA_ARGS__; })

void tour(const std::vector<std::string>& /*arguments*/) {
    using index = integers<2>;
    reals<2> p = {{0.7786, 1.4472}, {0.6529, -0.0105}, {0.8745, 0.0016}, {-0.8376, -0.4966}};
    SHOW(p);
    SHOW(gf::gather<0>(p, index{{1, 0}}));
    SHOW(gf::gather<0>(p, index{{1, 0, 1}}));
    SHOW(gf::gather<0>(p, index{{1, 0}, {0, 1}, {1, 1}, {0, 0}, {1, 1}}));
    SHOW(gf::gather<1>(p, index{{1, 0}, {0, 1}}));
    SHOW(gf::gather<1>(p, index{{1, 0, 1}, {0, 1, 1}}));
    SHOW(gf::gather<1>(p, index{{1}, {0}, {1}, {1}, {1}}));

    reals<2> x = gf::zeros<double>(5, 3);
    index wide = gf::expand(integers<1>{1, 2, 2, 1}, 5, 4);
    SHOW(x);
    SHOW(gf::scatter_<1>(x, index{{0}, {1}, {2}, {0}, {1}}, 1));
    SHOW(gf::scatter_<1>(x, index{{0, 1}, {1, 2}, {2, 0}, {0, 1}, {1, 2}}, 1));
    SHOW(wide);
    SHOW(gf::scatter_<1>(x, wide, 1));
    SHOW(gf::scatter_<1>(x, wide, gf::full(1.0, 5, 4)));
}

}  // namespace

int main(int count, char** arguments) { return run("tour", count, arguments, tour); }

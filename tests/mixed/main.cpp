// One program of objects built with different flags: each is right, and plans, errors and settings pass between them.

#include <cstdio>
#include <numeric>
#include <vector>

#include "object.hpp"

namespace {

int failures = 0;

void check(const char* what, bool holds) {
    if (holds) return;
    ++failures;
    std::printf("failed: %s\n", what);
}

void check_rows(const object& planner, const object& picker, size_t rows, size_t width) {
    auto index = xt::xtensor<int, 1>::from_shape({rows});
    std::iota(index.storage().rbegin(), index.storage().rend(), 0);
    std::vector<float> x(rows * width);
    std::iota(x.begin(), x.end(), 0.0F);
    std::vector<float> y(x.size() + 16, -1);
    std::vector<float> expected = y;
    for (size_t i = 0; i < x.size(); ++i) expected[i] = x[(rows - 1 - i / width) * width + i % width];
    picker.pick_rows(y.data(), x.data(), planner.make_plan(index, static_cast<int>(rows)), static_cast<int>(width));
    check("the rows, and nothing past them", y == expected);
}

}  // namespace

int main() {
    plain_object.set_threads(3);
    check("the thread setting",
          plain_object.threads() == 1 && tuned_object.threads() == (tuned_object.has_openmp ? 3 : 1));
    {
        const gf::scoped_threads two(2);
        check("a scope", tuned_object.threads() == (tuned_object.has_openmp ? 2 : 1));
    }
    for (const object* picker : {&plain_object, &tuned_object}) {
        for (const object* planner : {&plain_object, &tuned_object})
            for (const size_t rows : {10U, 20'000U})
                for (const size_t width : {4U, 5U, 8U, 16U}) check_rows(*planner, *picker, rows, width);
        bool caught = false;
        try {
            picker->make_plan({7}, 2);
        } catch (const gf::index_error&) {
            caught = true;
        }
        check("the error type", caught);
    }
    return failures == 0 ? 0 : 1;
}

#pragma once

#include <string>

#include "catch.hpp"

/// What `explain` would say of each program that `work` runs.
template <class Work>
std::string loops_run(const Work& work) {
    static std::string names;
    struct observing {
        observing() {
            gf::detail::program_observer = [](const gf::detail::program& plan) { names += describe(plan); };
        }
        ~observing() { gf::detail::program_observer = nullptr; }
    } const scope;
    names.clear();
    work();
    return names;
}

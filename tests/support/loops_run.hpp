#pragma once

#include <string>

#include "catch.hpp"

/// The names of the loops and temporaries that `work` runs, each followed by a semicolon.
template <class Work>
std::string loops_run(const Work& work) {
    static std::string names;
    struct observing {
        observing() {
            gf::detail::loop_observer = [](const gf::detail::step& next) { (names += next.what) += ';'; };
        }
        ~observing() { gf::detail::loop_observer = nullptr; }
    } const scope;
    names.clear();
    work();
    return names;
}

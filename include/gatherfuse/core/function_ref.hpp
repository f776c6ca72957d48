#pragma once

#include <memory>
#include <type_traits>
#include "gatherfuse/core/build.hpp"
#include "gatherfuse/core/inline.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

template <class Signature>
class function_ref;

/// A call of something that outlives it, with the type left behind and no allocation. It stands in for C++26's.
template <class Result, class... Arguments>
class function_ref<Result(Arguments...)> {
public:
    template <class Function>
        requires(!std::is_same_v<Function, function_ref>)
    function_ref(const Function& function)  // NOLINT(google-explicit-constructor)
        : function_(&function), call_(call<Function>) {}

    Result operator()(Arguments... arguments) const { return call_(function_, arguments...); }

private:
    template <class Function>
    [[GATHERFUSE_APART]] static Result call(const void* function, Arguments... arguments) {
        return (*static_cast<const Function*>(function))(arguments...);
    }

    const void* function_;
    Result (*call_)(const void*, Arguments...);
};

}  // namespace gf::inline GATHERFUSE_BUILD::detail

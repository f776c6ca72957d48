#pragma once

#include <memory>
#include <type_traits>
#include "gatherfuse/core/build.hpp"
#include "gatherfuse/core/inline.hpp"

namespace gf::inline GATHERFUSE_BUILD::detail {

enum class heat : bool { hot, cold };

template <class Signature, heat Heat = heat::hot>
class function_ref;

/// A call of something that outlives it, with the type left behind and no allocation. It stands in for C++26's.
template <class Result, class... Arguments, heat Heat>
class function_ref<Result(Arguments...), Heat> {
public:
    template <class Function>
        requires(!std::is_same_v<Function, function_ref>)
    function_ref(const Function& function)  // NOLINT(google-explicit-constructor)
        : function_(&function), call_(call<Function>) {}

    Result operator()(Arguments... arguments) const { return call_(function_, arguments...); }

private:
    template <class Function>
        requires(Heat == heat::hot)
    [[GATHERFUSE_APART]] static Result call(const void* function, Arguments... arguments) {
        return (*static_cast<const Function*>(function))(arguments...);
    }

    template <class Function>
        requires(Heat == heat::cold)
    [[gnu::noinline, GATHERFUSE_FEW_PASSES, GATHERFUSE_FLAT]] static Result call(const void* function,
                                                                                 Arguments... arguments) {
        return (*static_cast<const Function*>(function))(arguments...);
    }

    const void* function_;
    Result (*call_)(const void*, Arguments...);
};

/// For what only hands on a task or a strip. It is compiled with few passes, and so is all that is inlined into it. A
/// loop over elements must therefore be compiled apart, or be called through a `function_ref`.
template <class Signature>
using cold_ref = function_ref<Signature, heat::cold>;

}  // namespace gf::inline GATHERFUSE_BUILD::detail

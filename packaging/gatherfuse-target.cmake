# Defines gatherfuse::gatherfuse for the headers in GATHERFUSE_INCLUDE_DIR, installed or in a checkout.
option(GATHERFUSE_OPENMP "Run large gatherfuse loops on several threads" ON)

find_path(GATHERFUSE_XTENSOR_DIR NAMES xtensor/containers/xtensor.hpp xtensor/xtensor.hpp REQUIRED)
find_path(GATHERFUSE_XTL_DIR xtl/xtl_config.hpp HINTS "${GATHERFUSE_XTENSOR_DIR}" REQUIRED)
find_path(GATHERFUSE_XSIMD_DIR xsimd/xsimd.hpp HINTS "${GATHERFUSE_XTENSOR_DIR}" REQUIRED)
find_path(GATHERFUSE_BOOST_DIR boost/hana/basic_tuple.hpp REQUIRED)

if(NOT TARGET gatherfuse::gatherfuse)
  add_library(gatherfuse::gatherfuse INTERFACE IMPORTED GLOBAL)
  target_compile_features(gatherfuse::gatherfuse INTERFACE cxx_std_20)
  target_include_directories(gatherfuse::gatherfuse INTERFACE
    "${GATHERFUSE_INCLUDE_DIR}" "${GATHERFUSE_XTENSOR_DIR}" "${GATHERFUSE_XTL_DIR}" "${GATHERFUSE_XSIMD_DIR}" "${GATHERFUSE_BOOST_DIR}")
  if(GATHERFUSE_OPENMP)
    find_package(OpenMP COMPONENTS CXX)
    if(OpenMP_CXX_FOUND)
      target_link_libraries(gatherfuse::gatherfuse INTERFACE OpenMP::OpenMP_CXX)
    endif()
  endif()
endif()

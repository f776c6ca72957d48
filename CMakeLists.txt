# For FetchContent and add_subdirectory. The project itself is built and installed with Meson.
cmake_minimum_required(VERSION 3.18)
project(gatherfuse LANGUAGES CXX)

set(GATHERFUSE_INCLUDE_DIR "${CMAKE_CURRENT_SOURCE_DIR}/include")
include(packaging/gatherfuse-target.cmake)
if(GATHERFUSE_MISSING)
  message(FATAL_ERROR "${GATHERFUSE_MISSING}")
endif()

cmake_minimum_required(VERSION 3.18)
project(consumer LANGUAGES CXX)

# As a project does that builds the dependencies itself.
if(DEFINED OWN_HEADERS)
  foreach(name xtensor xtl xsimd Boost::headers)
    add_library(${name} INTERFACE IMPORTED)
    target_include_directories(${name} INTERFACE "${OWN_HEADERS}")
  endforeach()
endif()

if(DEFINED URL)
  include(FetchContent)
  FetchContent_Declare(gatherfuse GIT_REPOSITORY "${URL}" GIT_TAG main)
  FetchContent_MakeAvailable(gatherfuse)
else()
  find_package(gatherfuse 0.1 REQUIRED)
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE gatherfuse::gatherfuse)

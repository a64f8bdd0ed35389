cmake_minimum_required(VERSION 3.22)
project(roost VERSION 0.1.0 LANGUAGES CXX)

option(ROOST_PYTHON "Build the Python module" OFF)
option(ROOST_TESTS "Build the C++ tests" OFF)

include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)
include(cmake/embed_kernels.cmake)

find_package(Threads REQUIRED)
require_fmt()
require_highway()
require_protozero()
require_xxhash()
require_cuda_header()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
file(GLOB_RECURSE hot_sources CONFIGURE_DEPENDS src/backends/cpu/*.cpp src/tensor/*.cpp)
set_source_files_properties(${hot_sources} PROPERTIES COMPILE_OPTIONS -O2)
embed_kernels(${PROJECT_SOURCE_DIR}/src/backends/cuda/kernels embedded_kernels)

add_library(roost SHARED ${sources} ${embedded_kernels})
add_library(roost::roost ALIAS roost)
target_include_directories(roost PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE src)
target_include_directories(roost SYSTEM PRIVATE ${CUDA_H_DIR} ${PROTOZERO_DIR} ${XXHASH_DIR})
target_compile_features(roost INTERFACE cxx_std_20)
target_compile_options(roost PRIVATE ${ROOST_WARNINGS} -fno-semantic-interposition)
target_link_libraries(roost PRIVATE fmt::fmt hwy::hwy Threads::Threads ${CMAKE_DL_LIBS})

include(cmake/install.cmake)

if(ROOST_PYTHON)
  add_subdirectory(python)
endif()
if(ROOST_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

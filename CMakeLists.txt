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
# What the host does on every run.
foreach(name runtime/binding runtime/feed runtime/growing runtime/plan runtime/program graph/dim
             graph/guards passes/memory_plan backends/cuda/execution/kernel_call)
  list(APPEND hot_sources ${PROJECT_SOURCE_DIR}/src/${name}.cpp)
endforeach()
list(REMOVE_ITEM sources ${hot_sources})
embed_kernels(${PROJECT_SOURCE_DIR}/src/backends/cuda/kernels embedded_kernels)

# A target of its own, because a precompiled header serves one optimisation level.
add_library(roost_hot OBJECT ${hot_sources})
target_compile_options(roost_hot PRIVATE -O2)
add_library(roost SHARED ${sources} ${embedded_kernels} $<TARGET_OBJECTS:roost_hot>)
add_library(roost::roost ALIAS roost)
target_compile_features(roost INTERFACE cxx_std_20)
foreach(target roost roost_hot)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE src)
  target_include_directories(${target} SYSTEM PRIVATE ${CUDA_H_DIR} ${PROTOZERO_DIR} ${XXHASH_DIR})
  target_compile_options(${target} PRIVATE ${ROOST_WARNINGS} -fno-semantic-interposition)
  target_link_libraries(${target} PRIVATE fmt::fmt hwy::hwy Threads::Threads ${CMAKE_DL_LIBS})
  precompile_standard_headers(${target})
endforeach()

include(cmake/install.cmake)

if(ROOST_PYTHON)
  add_subdirectory(python)
endif()
if(ROOST_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

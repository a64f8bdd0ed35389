cmake_minimum_required(VERSION 3.22)
project(roost VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# Only the CPU kernels gain from more than -O1, which builds much sooner.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
      CCACHE_NOHASHDIR=1 ${CCACHE})
endif()

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_path(CUDA_HEADER_DIR cuda.h HINTS /usr/local/cuda/include REQUIRED)
include(cmake/embed_kernels.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
file(GLOB_RECURSE hot_sources CONFIGURE_DEPENDS src/backends/cpu/*.cpp src/tensor/*.cpp)
set_source_files_properties(${hot_sources} PROPERTIES COMPILE_OPTIONS -O2)
embed_kernels(${PROJECT_SOURCE_DIR}/src/backends/cuda/kernels embedded_kernels)

add_library(roost SHARED ${sources} ${embedded_kernels})
target_include_directories(roost PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE src)
target_include_directories(roost SYSTEM PRIVATE ${CUDA_HEADER_DIR})
target_compile_options(roost PRIVATE -Wall -Wextra -Wno-missing-field-initializers
                       -fno-semantic-interposition)
target_link_libraries(roost PRIVATE fmt::fmt hwy::hwy Threads::Threads ${CMAKE_DL_LIBS})

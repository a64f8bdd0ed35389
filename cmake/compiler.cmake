# How Roost's own code is compiled.
include_guard()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# Only the CPU kernels gain from more than -O1, which builds much sooner.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")
set(ROOST_WARNINGS -Wall -Wextra -Wno-missing-field-initializers)

# With paths relative to the checkout, every checkout shares one cache.
find_program(CCACHE ccache)
if(CCACHE)
  cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH checkout)
  set(ccache_settings CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime)
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    # Its precompiled header holds absolute paths. So that is not cached, which takes pch_defines,
    # and what uses it is keyed by the .sum file beside it.
    string(REPLACE pch_defines, "" ccache_settings ${ccache_settings})
    list(APPEND ccache_settings CCACHE_PCH_EXTSUM=1)
  endif()
  set(CMAKE_CXX_COMPILER_LAUNCHER
      ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${checkout} CCACHE_NOHASHDIR=1
      ${ccache_settings} ${CCACHE})
endif()

# Parsing these is half of a typical file's compile time. The linter does without them, so a file
# must still include what it uses.
function(precompile_standard_headers target)
  target_precompile_headers(${target} PRIVATE
    <algorithm> <array> <atomic> <cmath> <deque> <filesystem> <functional> <list> <map> <memory>
    <mutex> <numeric> <optional> <span> <string> <unordered_map> <unordered_set> <variant> <vector>)
  if(CCACHE AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    target_compile_options(${target} PRIVATE -fpch-preprocess)
  elseif(CCACHE AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    file(GENERATE OUTPUT CMakeFiles/${target}.dir/cmake_pch.hxx.pch.sum
         CONTENT "$<TARGET_PROPERTY:${target},PRECOMPILE_HEADERS>")
  endif()
endfunction()

# Each dependency comes from the system if it is there, and else from a pinned release.
include_guard()
include(FetchContent)

# Builds a CMake project as a static library. Further arguments are options to turn off.
function(fetch_library name repository tag)
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  foreach(option BUILD_SHARED_LIBS ${ARGN})
    set(${option} OFF)
  endforeach()
  fetch_sources(${name} ${repository} ${tag} folder)
  # Excluded, so that installing Roost does not install this too.
  add_subdirectory(${folder} ${CMAKE_BINARY_DIR}/_deps/${name}-build EXCLUDE_FROM_ALL)
endfunction()

function(fetch_sources name repository tag folder)
  FetchContent_Declare(${name} GIT_REPOSITORY https://github.com/${repository} GIT_TAG ${tag}
                       GIT_SHALLOW ON SOURCE_SUBDIR no-project-here)
  FetchContent_MakeAvailable(${name})
  set(${folder} ${${name}_SOURCE_DIR} PARENT_SCOPE)
endfunction()

macro(require_fmt)
  find_package(fmt 9 QUIET)
  if(NOT fmt_FOUND)
    fetch_library(fmt fmtlib/fmt 9.1.0)
  endif()
endmacro()

macro(require_highway)
  find_package(hwy 1.0.3 QUIET)
  if(NOT hwy_FOUND)
    fetch_library(highway google/highway 1.0.3 BUILD_TESTING HWY_ENABLE_TESTS HWY_ENABLE_EXAMPLES
                  HWY_ENABLE_CONTRIB)
    if(NOT TARGET hwy::hwy)
      add_library(hwy::hwy ALIAS hwy)
    endif()
  endif()
endmacro()

# Debian's has no CMake package. The pinned release is the last that does without Abseil.
macro(require_re2)
  find_library(RE2_LIBRARY re2)
  find_path(RE2_DIR re2/re2.h)
  if(RE2_LIBRARY AND RE2_DIR)
    add_library(re2::re2 UNKNOWN IMPORTED)
    set_target_properties(re2::re2 PROPERTIES IMPORTED_LOCATION ${RE2_LIBRARY}
                                              INTERFACE_INCLUDE_DIRECTORIES ${RE2_DIR})
  else()
    fetch_library(re2 google/re2 2023-03-01 RE2_BUILD_TESTING)
  endif()
endmacro()

macro(require_googletest)
  find_package(GTest QUIET)
  if(NOT TARGET GTest::gmock)
    fetch_library(googletest google/googletest release-1.12.1)
  endif()
endmacro()

# Sets PROTOZERO_DIR.
macro(require_protozero)
  find_path(PROTOZERO_DIR protozero/pbf_reader.hpp)
  if(NOT PROTOZERO_DIR)
    fetch_sources(protozero mapbox/protozero v1.7.1 protozero_sources)
    set(PROTOZERO_DIR ${protozero_sources}/include)
  endif()
endmacro()

# Sets JSON_DIR.
macro(require_json)
  find_path(JSON_DIR nlohmann/json.hpp)
  if(NOT JSON_DIR)
    fetch_sources(json nlohmann/json v3.11.2 json_sources)
    set(JSON_DIR ${json_sources}/include)
  endif()
endmacro()

# Sets XXHASH_DIR. Only the header is used, with XXH_INLINE_ALL.
macro(require_xxhash)
  find_path(XXHASH_DIR xxhash.h)
  if(NOT XXHASH_DIR)
    fetch_sources(xxhash Cyan4973/xxHash v0.8.1 XXHASH_DIR)
  endif()
endmacro()

# Sets VULKAN_HEADERS_DIR. The loader is opened at run time.
macro(require_vulkan_headers)
  find_path(VULKAN_HEADERS_DIR vulkan/vulkan_core.h)
  if(NOT VULKAN_HEADERS_DIR)
    fetch_sources(vulkan_headers KhronosGroup/Vulkan-Headers vulkan-sdk-1.3.290.0 vulkan_sources)
    set(VULKAN_HEADERS_DIR ${vulkan_sources}/include)
  endif()
endmacro()

# Defines roost_glslang. Its symbols stay inside Roost, since drivers and layers have their own.
macro(require_glslang)
  add_library(roost_glslang INTERFACE)
  find_package(glslang QUIET)
  if(TARGET glslang::glslang-default-resource-limits)
    target_link_libraries(roost_glslang INTERFACE glslang::SPIRV glslang::glslang
                          glslang::glslang-default-resource-limits)
  else()
    fetch_library(glslang KhronosGroup/glslang 14.3.0 ENABLE_OPT ENABLE_HLSL GLSLANG_TESTS
                  ENABLE_GLSLANG_BINARIES GLSLANG_ENABLE_INSTALL)
    # Its sources keep SPIRV/ beside glslang/, where an installation has it inside.
    FetchContent_GetProperties(glslang)
    file(WRITE ${CMAKE_BINARY_DIR}/glslang-layout/glslang/SPIRV/GlslangToSpv.h
         "#include \"${glslang_SOURCE_DIR}/SPIRV/GlslangToSpv.h\"\n")
    target_include_directories(roost_glslang SYSTEM INTERFACE ${CMAKE_BINARY_DIR}/glslang-layout)
    target_link_libraries(roost_glslang INTERFACE SPIRV glslang glslang-default-resource-limits)
  endif()
  if(NOT APPLE)
    target_link_options(roost_glslang INTERFACE LINKER:--exclude-libs,ALL)
  endif()
endmacro()

# Sets CUDA_H_DIR. No toolkit is needed: the nvidia-cuda-runtime wheel has the header.
function(require_cuda_header)
  find_package(Python QUIET COMPONENTS Interpreter)
  if(Python_FOUND)
    execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*sys.path, sep=';', end='')"
                    OUTPUT_VARIABLE python_path)
  endif()
  list(FILTER python_path EXCLUDE REGEX "^$")
  list(TRANSFORM python_path APPEND /nvidia/cu13/include)
  find_path(CUDA_H_DIR cuda.h HINTS ${python_path} PATHS ENV CUDA_HOME /usr/local/cuda
            PATH_SUFFIXES include)
  if(NOT CUDA_H_DIR)
    message(FATAL_ERROR "cuda.h was not found. Run `pip install 'nvidia-cuda-runtime==13.0.*'`, "
                        "or name its folder with -DCUDA_H_DIR.")
  endif()
endfunction()

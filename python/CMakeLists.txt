# The module roost._core. Configured alone, it links to a Roost that is built already.
cmake_minimum_required(VERSION 3.22)
project(roost_python LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  include(../cmake/compiler.cmake)
  include(../cmake/dependencies.cmake)
  find_package(roost REQUIRED)
  require_fmt()
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
if(NOT nanobind_DIR)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS binding/*.cpp)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
target_include_directories(_core PRIVATE ../src)
target_compile_options(_core PRIVATE ${ROOST_WARNINGS})
set_source_files_properties(binding/session.cpp PROPERTIES COMPILE_OPTIONS -O2)
target_link_libraries(_core PRIVATE roost::roost fmt::fmt)
set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/lib;$ORIGIN/lib/roost.libs")
# A RUNPATH would hide the interpreter's RPATH. Under conda the system's older libstdc++ would then
# be loaded, and torch could no longer be imported.
target_link_options(_core PRIVATE LINKER:--disable-new-dtags)
install(TARGETS _core DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)

if(ROOST_SANITIZE)
  # `make sanitize` links the package's sources into this folder.
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY roost)
  target_compile_options(_core PRIVATE -O0)
  precompile_standard_headers(_core)
  set_source_files_properties(binding/session.cpp PROPERTIES COMPILE_OPTIONS "")
elseif(NOT SKBUILD AND NOT PROJECT_IS_TOP_LEVEL)
  # Beside the package's sources, which then import as they lie.
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/roost)
endif()

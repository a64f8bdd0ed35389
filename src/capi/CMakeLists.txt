# onnxruntime's C API on Roost. Under lib/:
#   libroost_capi.so                    the API, over libroost.so
#   onnxruntime/capi/libonnxruntime.so  a small front that loads it, also as libonnxruntime.so.1
#   libroost_redirect.so                for `roost exec`: makes dlopen give that front
if(ROOST_SANITIZE)
  set(folder ${PROJECT_BINARY_DIR}/python/roost/lib)
elseif(ROOST_PYTHON AND NOT SKBUILD)
  # Beside the package's sources, as in a wheel.
  set(folder ${PROJECT_SOURCE_DIR}/python/roost/lib)
else()
  set(folder ${PROJECT_BINARY_DIR})
endif()

function(add_capi_library target subfolder)
  add_library(${target} SHARED ${ARGN})
  target_include_directories(${target} PRIVATE ..)
  target_compile_options(${target} PRIVATE ${ROOST_WARNINGS})
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder}/${subfolder}
                        CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  install(TARGETS ${target} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/${subfolder} COMPONENT runtime)
endfunction()

# These are loaded into every process under `roost exec`, and must bring no C++ library with them,
# nor a sanitizer's.
function(add_front_library target subfolder source)
  add_capi_library(${target} ${subfolder} ${source})
  set_target_properties(${target} PROPERTIES COMPILE_OPTIONS "${ROOST_WARNINGS};-O2;-fno-exceptions"
                        LINK_OPTIONS LINKER:--as-needed)
endfunction()

file(GLOB capi_sources CONFIGURE_DEPENDS *.cpp)
add_capi_library(roost_capi . ${capi_sources})
target_link_libraries(roost_capi PRIVATE roost fmt::fmt)
target_link_options(roost_capi PRIVATE LINKER:--disable-new-dtags)
set_target_properties(roost_capi PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/roost.libs")
set_source_files_properties(table.cpp PROPERTIES COMPILE_DEFINITIONS ROOST_VERSION="${PROJECT_VERSION}")
precompile_standard_headers(roost_capi)

add_front_library(roost_redirect . front/redirect.cpp)
# Programs are linked against either name, and a wheel can hold no link.
add_front_library(onnxruntime onnxruntime/capi front/library.cpp)
add_front_library(onnxruntime_1 onnxruntime/capi front/library.cpp)
set_target_properties(onnxruntime_1 PROPERTIES OUTPUT_NAME onnxruntime SUFFIX .so.1)
add_dependencies(onnxruntime onnxruntime_1 roost_capi roost_redirect)

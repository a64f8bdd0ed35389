# Turns the back ends' kernel templates into a C++ file that defines kernel_headers().
# Included, it sets `embedded_kernels` to that file; run as a script, it writes it.

set(backends ${CMAKE_CURRENT_LIST_DIR}/../src/backends)
set(patterns ${backends}/cuda/kernels/*.cuh ${backends}/vulkan/shaders/*.glsl)

if(CMAKE_SCRIPT_MODE_FILE)
  file(GLOB headers ${patterns})
  set(entries "")
  foreach(header ${headers})
    file(READ ${header} text)
    get_filename_component(name ${header} NAME)
    string(APPEND entries "      {\"${name}\", R\"text(${text})text\"},\n")
  endforeach()
  file(WRITE ${OUTPUT} "#include \"backends/gpu/kernel_headers.h\"

std::span<const roost::gpu::KernelHeader> roost::gpu::kernel_headers() {
  static constexpr KernelHeader kHeaders[] = {
${entries}  };
  return kHeaders;
}
")
  return()
endif()

file(GLOB headers CONFIGURE_DEPENDS ${patterns})
set(embedded_kernels ${CMAKE_CURRENT_BINARY_DIR}/kernel_headers.cpp)
add_custom_command(
  OUTPUT ${embedded_kernels}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${embedded_kernels} -P ${CMAKE_CURRENT_LIST_FILE}
  DEPENDS ${headers} ${CMAKE_CURRENT_LIST_FILE})

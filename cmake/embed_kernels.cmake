# Turns the kernel templates into a C++ file that defines roost::cuda::kernel_headers().
# Included, it defines embed_kernels(); run as a script, it writes that file.

if(CMAKE_SCRIPT_MODE_FILE)
  file(GLOB headers RELATIVE ${FOLDER} ${FOLDER}/*.cuh)
  set(entries "")
  foreach(header ${headers})
    file(READ ${FOLDER}/${header} text)
    string(APPEND entries "      {\"${header}\", R\"cuh(${text})cuh\"},\n")
  endforeach()
  file(WRITE ${OUTPUT} "#include \"backends/cuda/compiler/kernel_headers.h\"

const std::vector<roost::cuda::KernelHeader>& roost::cuda::kernel_headers() {
  static const std::vector<KernelHeader> headers = {
${entries}  };
  return headers;
}
")
  return()
endif()

function(embed_kernels folder result)
  file(GLOB headers CONFIGURE_DEPENDS ${folder}/*.cuh)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/kernel_headers.cpp)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DFOLDER=${folder} -DOUTPUT=${output} -P
            ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    DEPENDS ${headers} ${CMAKE_CURRENT_FUNCTION_LIST_FILE})
  set(${result} ${output} PARENT_SCOPE)
endfunction()

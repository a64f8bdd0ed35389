# Turns a back end's kernel templates into a C++ file that defines its kernel_headers().
# Included, it defines embed_kernels(); run as a script, it writes that file.

if(CMAKE_SCRIPT_MODE_FILE)
  file(GLOB headers RELATIVE ${FOLDER} ${FOLDER}/*.cuh ${FOLDER}/*.glsl)
  set(entries "")
  foreach(header ${headers})
    file(READ ${FOLDER}/${header} text)
    string(APPEND entries "      {\"${header}\", R\"text(${text})text\"},\n")
  endforeach()
  file(WRITE ${OUTPUT} "#include \"backends/${BACKEND}/compiler/kernel_headers.h\"

const std::vector<roost::gpu::KernelHeader>& roost::${BACKEND}::kernel_headers() {
  static const std::vector<gpu::KernelHeader> headers = {
${entries}  };
  return headers;
}
")
  return()
endif()

# Adds that file to the list `result`.
function(embed_kernels backend subfolder result)
  set(folder ${PROJECT_SOURCE_DIR}/src/backends/${backend}/${subfolder})
  file(GLOB headers CONFIGURE_DEPENDS ${folder}/*.cuh ${folder}/*.glsl)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${backend}_kernel_headers.cpp)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DBACKEND=${backend} -DFOLDER=${folder} -DOUTPUT=${output} -P
            ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    DEPENDS ${headers} ${CMAKE_CURRENT_FUNCTION_LIST_FILE})
  set(${result} ${${result}} ${output} PARENT_SCOPE)
endfunction()

# ROOST_SANITIZE=address compiles everything after this with AddressSanitizer and
# UndefinedBehaviorSanitizer, and ROOST_SANITIZE=thread with ThreadSanitizer. Both need clang.
include_guard()

if(ROOST_SANITIZE STREQUAL address)
  # A null pointer is caught when it is used, and these checks would double the code.
  set(sanitizers -fsanitize=address,undefined -fno-sanitize=null,object-size,vptr,function)
  add_compile_options(${sanitizers} -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS
                      -fsanitize-coverage=inline-8bit-counters,pc-table)
  # With more than their addresses checked, the unrolled kernels take minutes each to compile.
  file(GLOB vector_kernels ${PROJECT_SOURCE_DIR}/src/backends/cpu/simd/*.cpp)
  set_property(SOURCE ${vector_kernels} PROPERTY COMPILE_OPTIONS -fno-sanitize=undefined
               -fno-sanitize-address-use-after-scope -fsanitize-address-outline-instrumentation
               -fno-sanitize-coverage=inline-8bit-counters,pc-table)
  add_link_options(${sanitizers})
elseif(ROOST_SANITIZE STREQUAL thread)
  # Its tests are short, and compiling is most of their time.
  add_compile_options(-fsanitize=thread -O0)
  add_link_options(-fsanitize=thread)
else()
  message(FATAL_ERROR "ROOST_SANITIZE is address or thread, not ${ROOST_SANITIZE}")
endif()
add_compile_options(-gline-tables-only -fno-omit-frame-pointer)

# Moves the GPU back ends out of the list `all`, into the target roost_gpu. The sanitizers' tests
# run on the CPU, so these are compiled as quickly as they can be.
function(leave_gpus_unsanitized all)
  set(gpu_sources ${${all}})
  list(FILTER gpu_sources INCLUDE REGEX "/src/backends/(cuda|vulkan)/")
  list(REMOVE_ITEM ${all} ${gpu_sources})
  add_library(roost_gpu OBJECT ${gpu_sources})
  target_compile_options(roost_gpu PRIVATE -O0 -g0 -fno-sanitize=all
                         -fno-sanitize-coverage=inline-8bit-counters,pc-table)
  target_include_directories(roost_gpu SYSTEM PRIVATE ${VULKAN_HEADERS_DIR})
  target_link_libraries(roost_gpu PRIVATE roost_glslang)
  set(${all} ${${all}} $<TARGET_OBJECTS:roost_gpu> PARENT_SCOPE)
endfunction()

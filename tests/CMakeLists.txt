require_googletest()
add_subdirectory(fuzz)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS cpp/*.cpp)
if(NOT test_sources)
  return()
endif()

add_executable(roost_tests ${test_sources})
target_include_directories(roost_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(roost_tests SYSTEM PRIVATE ${CUDA_H_DIR} ${PROTOZERO_DIR})
# GoogleTest's macros take long to optimise, and nothing here is timed.
target_compile_options(roost_tests PRIVATE ${ROOST_WARNINGS} -O0)
target_link_libraries(roost_tests PRIVATE roost fmt::fmt GTest::gmock GTest::gtest_main)
set_target_properties(roost_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_test(NAME roost_tests COMMAND roost_tests)

# For the GPU bundle, where the tests share the Python package's libraries.
set_target_properties(roost_tests PROPERTIES
                      INSTALL_RPATH "$ORIGIN/python/roost/lib;$ORIGIN/python/roost/lib/roost.libs")
install(TARGETS roost_tests DESTINATION . COMPONENT tests EXCLUDE_FROM_ALL)

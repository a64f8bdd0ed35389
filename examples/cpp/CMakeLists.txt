# A project of its own, which uses an installed Roost:
#   cmake --install build --prefix PREFIX
#   cmake -S examples/cpp -B example-build -DCMAKE_PREFIX_PATH=PREFIX
#   cmake --build example-build && example-build/nearest_neighbours
cmake_minimum_required(VERSION 3.22)
project(roost_example LANGUAGES CXX)

find_package(roost REQUIRED)

add_executable(nearest_neighbours nearest_neighbours.cpp)
target_link_libraries(nearest_neighbours PRIVATE roost::roost)

# add_subdirectory() this folder and link fixguard::fixguard.
cmake_minimum_required(VERSION 3.13)
project(fixguard LANGUAGES C)

file(GLOB sources CONFIGURE_DEPENDS src/*.c)
add_library(fixguard STATIC ${sources})
add_library(fixguard::fixguard ALIAS fixguard)
target_compile_features(fixguard PRIVATE c_std_99)
target_include_directories(fixguard PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/src)

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR AND NOT CMAKE_CROSSCOMPILING)
  add_executable(minimal examples/minimal/minimal.c)
  target_link_libraries(minimal PRIVATE fixguard::fixguard)
endif()

# Builds the flight MCU's C for the host, as the Python module fixguard._core.
cmake_minimum_required(VERSION 3.18)
project(fixguard LANGUAGES C)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB sources CONFIGURE_DEPENDS firmware/core/*.c firmware/ubx/*.c)
file(GLOB headers CONFIGURE_DEPENDS firmware/core/*.h firmware/ubx/*.h)
set(bindings ${CMAKE_CURRENT_BINARY_DIR}/_core.c)
add_custom_command(
  OUTPUT ${bindings}
  COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/tools/write_bindings.py ${bindings}
  DEPENDS tools/write_bindings.py ${headers})

python_add_library(_core MODULE WITH_SOABI ${bindings} ${sources})
target_include_directories(_core PRIVATE firmware/core firmware/ubx)
set_target_properties(_core PROPERTIES C_VISIBILITY_PRESET hidden)
if(NOT MSVC)
  # The tests make these errors. Here, a new compiler's new warning must not stop an install.
  set_source_files_properties(${sources} PROPERTIES
    COMPILE_OPTIONS "-std=c99;-Wall;-Wextra;-Wconversion")
endif()

install(TARGETS _core DESTINATION fixguard)
install(DIRECTORY firmware DESTINATION fixguard)

file(GLOB library CONFIGURE_DEPENDS ../../src/*.c)
px4_add_module(
  MODULE modules__fixguard
  MAIN fixguard
  INCLUDES ${CMAKE_CURRENT_SOURCE_DIR}/../../src
  COMPILE_FLAGS $<$<COMPILE_LANGUAGE:C>:-Wno-bad-function-cast>
  SRCS fixguard_main.cpp ${library}
  EXTERNAL)

# One plain shared library for each instruction set, which library.py chooses between at run time.
# They are separate so that the linker cannot put one set's inline functions in another's code.
cmake_minimum_required(VERSION 3.24)
project(jaxcomp_native LANGUAGES CXX)

set(JAXCOMP_BUILDS portable avx2 avx512 CACHE STRING "Those of the builds to make")
set(JAXCOMP_XLA_HEADERS "" CACHE PATH "jaxlib/include; by default that of the Python in use")

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "jaxcomp's native core needs GCC or Clang.")
endif()
if(NOT JAXCOMP_XLA_HEADERS)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import jaxlib; print(jaxlib.__path__[0] + '/include')"
    OUTPUT_VARIABLE JAXCOMP_XLA_HEADERS OUTPUT_STRIP_TRAILING_WHITESPACE
    COMMAND_ERROR_IS_FATAL ANY)
endif()

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" x86)
if(NOT x86)
  set(JAXCOMP_BUILDS portable)
endif()
set(flags_avx2 -mavx2 -mfma)
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512dq -mavx512vl)

foreach(build IN LISTS JAXCOMP_BUILDS)
  add_library(core_${build} MODULE binding.cc)
  set_target_properties(core_${build} PROPERTIES PREFIX "" SUFFIX .so CXX_VISIBILITY_PRESET hidden)
  target_compile_features(core_${build} PRIVATE cxx_std_17)
  target_include_directories(core_${build} SYSTEM PRIVATE "${JAXCOMP_XLA_HEADERS}")
  target_compile_options(core_${build} PRIVATE
    ${flags_${build}} -O2 -ffp-contract=fast -fno-math-errno -Wall -Wextra)
  if(MINGW)  # Python does not have MinGW's runtime on its path.
    target_link_options(core_${build} PRIVATE -static)
  endif()
  install(TARGETS core_${build} DESTINATION jaxcomp/_native)
endforeach()

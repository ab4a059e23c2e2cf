cmake_minimum_required(VERSION 3.22)
project(primlib LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
if(APPLE)
  set(CMAKE_INSTALL_RPATH "@loader_path")
else()
  set(CMAKE_INSTALL_RPATH "$ORIGIN")
endif()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(all_isas portable avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(all_isas portable neon)
else()
  set(all_isas portable)
endif()
set(PRIMLIB_ISAS "${all_isas}" CACHE STRING "The instruction sets to build kernels for")
option(PRIMLIB_WERROR "Treat warnings as errors" OFF)

set(flags_avx2 -mavx2 -mfma -mf16c)
# GCC 12 would warn about the vectors that its own intrinsics initialise with themselves.
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -Wno-init-self)
# GCC would hoist every load of a register tile above its arithmetic, and then spill the sums.
set(flags_neon $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)

add_compile_options(-Wall -Wextra -fno-math-errno $<$<BOOL:${PRIMLIB_WERROR}>:-Werror>)
include_directories(src_cpp)

find_package(Threads REQUIRED)
file(GLOB base_sources CONFIGURE_DEPENDS src_cpp/base/*.cpp)
add_library(primlib_base SHARED ${base_sources})
target_link_libraries(primlib_base PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
install(TARGETS primlib_base LIBRARY DESTINATION primlib)

# Each instruction set is a library of its own, loaded only on a CPU that has it, so the linker can
# never merge an inline function built for a newer CPU into code that an older one runs.
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS src_cpp/tiles/*.cpp src_cpp/kernels/*.cpp)
# On x86 GCC leaves independent chains of arithmetic one after another. Interleaving them makes the
# exponentials 10 to 25 % faster on Zen 3.
set(chained_sources ${kernel_sources})
list(FILTER chained_sources INCLUDE REGEX "_(stages|passes|cells)[.]cpp$")
set_source_files_properties(${chained_sources} PROPERTIES
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fschedule-insns>)
# A second copy of each tile for a stride of 1 is no faster, and is slow to compile.
set_source_files_properties(src_cpp/tiles/contraction/contraction.cpp
  src_cpp/tiles/integers/contraction_of_integers.cpp PROPERTIES
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fno-version-loops-for-strides>)
foreach(isa IN LISTS PRIMLIB_ISAS)
  string(TOUPPER ${isa} upper_isa)
  add_library(primlib_${isa} MODULE ${kernel_sources})
  target_compile_options(primlib_${isa} PRIVATE ${flags_${isa}} -ffp-contract=fast)
  target_compile_definitions(primlib_${isa} PRIVATE PRIMLIB_ISA="${isa}" PRIMLIB_${upper_isa})
  target_precompile_headers(primlib_${isa} PRIVATE
    <algorithm> <numeric> src_cpp/base/kernel.h src_cpp/base/scratch.h src_cpp/simd/vec.h)
  set_target_properties(primlib_${isa} PROPERTIES
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON SUFFIX .so)
  target_link_libraries(primlib_${isa} PRIVATE primlib_base)
  install(TARGETS primlib_${isa} LIBRARY DESTINATION primlib)
endforeach()

set(PYBIND11_FINDPYTHON ON)
find_package(pybind11 CONFIG REQUIRED)
file(GLOB python_sources CONFIGURE_DEPENDS src_cpp/python/*.cpp)
pybind11_add_module(_native NO_EXTRAS ${python_sources})
target_link_libraries(_native PRIVATE primlib_base)
install(TARGETS _native LIBRARY DESTINATION primlib)

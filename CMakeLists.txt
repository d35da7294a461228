cmake_minimum_required(VERSION 3.20)
project(mlp_fast LANGUAGES C)

option(MLP_FAST_OPENMP "Use OpenMP where the compiler has it" ON)
option(MLP_FAST_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
if(MLP_FAST_OPENMP)
  find_package(OpenMP COMPONENTS C)
endif()

# The compiled modules form a top-level package of their own, so that they are found even where
# the checkout's mlp_fast/ shadows the installed one.
set(PACKAGE _mlp_fast)
file(GLOB_RECURSE CYTHON_SOURCES CONFIGURE_DEPENDS src/*.pyx src/*.pxi src/*.pxd)

foreach(source cpu kernels)
  add_custom_command(
    OUTPUT ${source}.c
    COMMAND Python::Interpreter -m cython -3 --module-name ${PACKAGE}.${source} -I ${PROJECT_SOURCE_DIR}/src
            -X boundscheck=False,wraparound=False,cdivision=True,auto_pickle=False,binding=False
            ${PROJECT_SOURCE_DIR}/src/${source}.pyx -o ${source}.c
    DEPENDS ${CYTHON_SOURCES})
  add_custom_target(translate_${source} DEPENDS ${source}.c)
endforeach()

function(add_extension name source)
  python_add_library(${name} MODULE WITH_SOABI ${source}.c)
  add_dependencies(${name} translate_${source})
  target_include_directories(${name} PRIVATE src)
  target_link_libraries(${name} PRIVATE Python::NumPy m $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_C>)
  target_compile_definitions(${name} PRIVATE
    NPY_NO_DEPRECATED_API=NPY_1_7_API_VERSION MLP_FAST_VERSION="${SKBUILD_PROJECT_VERSION_FULL}")
  install(TARGETS ${name} DESTINATION ${PACKAGE})
endfunction()

# The one kernel source, once per dtype. Further arguments are the instruction set's flags.
function(add_instruction_set isa)
  foreach(bits 32 64)
    set(name ${isa}_float${bits})
    add_extension(${name} kernels)
    target_compile_definitions(${name} PRIVATE
      PyInit_kernels=PyInit_${name} ISA_HEADER="${isa}.h" REAL_BITS=${bits})
    # Tiles stay in registers only when inlined and fully unrolled. The compiler may not fuse
    # operations by itself, or rounding would depend on which tile a thread happened to get.
    target_compile_options(${name} PRIVATE ${ARGN} -O3 -ffp-contract=off -fno-math-errno
      "-DCYTHON_INLINE=inline __attribute__((always_inline))"
      $<$<C_COMPILER_ID:GNU>:--param=max-completely-peeled-insns=4000>)
    if(MLP_FAST_SANITIZE)
      target_compile_options(${name} PRIVATE -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all)
      target_link_options(${name} PRIVATE -fsanitize=address,undefined)
    endif()
  endforeach()
endfunction()

add_extension(cpu cpu)
add_instruction_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  add_instruction_set(avx2 -mavx2 -mfma -mbmi)
  add_instruction_set(avx512 -mavx512f -mavx512dq -mavx512vl -mavx512bw -mfma -mbmi)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  add_instruction_set(neon)
endif()

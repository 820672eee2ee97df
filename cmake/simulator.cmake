# The stand-in GPU drivers, which run kernels on the host. See docs/internals/simulator.md.
set(simulator ${PROJECT_SOURCE_DIR}/src/simulator)
file(GLOB simulator_core CONFIGURE_DEPENDS
  ${simulator}/*.c ${simulator}/ptx/*.c ${simulator}/machine/*.c ${simulator}/instructions/*.c)

# The machine is compiled into each driver, because the width of a warp is a constant.
function(tile_simulator vendor lanes)
  file(GLOB sources CONFIGURE_DEPENDS ${simulator}/${vendor}/*.c)
  add_library(tile_${vendor}_sim SHARED ${simulator_core} ${sources})
  target_compile_definitions(tile_${vendor}_sim PRIVATE LANES=${lanes})
  target_compile_options(tile_${vendor}_sim PRIVATE
    -O3 -march=x86-64-v3 -fno-strict-aliasing -fno-trapping-math -fno-math-errno)
  target_link_libraries(tile_${vendor}_sim PRIVATE tile_support pthread ${ARGN})
  target_link_options(tile_${vendor}_sim PRIVATE -Wl,--no-undefined -Wl,-Bsymbolic)
endfunction()

tile_simulator(cuda 32)

# The HIP one compiles LLVM IR, so it needs the shared LLVM, and stays out of bundles.
tile_simulator(hip 64 ${TILE_LLVM_ROOT}/lib/libLLVM.so)
target_sources(tile_hip_sim PRIVATE ${PROJECT_SOURCE_DIR}/src/codegen/amd/code_object.c)
target_include_directories(tile_hip_sim SYSTEM PRIVATE ${TILE_LLVM_ROOT}/include)

add_library(tile_x86_sim SHARED ${simulator}/x86/tiles.c ${simulator}/x86/vectors.c)
target_compile_options(tile_x86_sim PRIVATE -O3 -march=x86-64-v3)
target_link_libraries(tile_x86_sim PRIVATE m)

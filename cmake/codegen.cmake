# The back ends, with MLIR and LLVM.
set(TILE_LLVM_ROOT /usr/lib/llvm-22 CACHE PATH "Where LLVM and MLIR 22 are installed")
if(NOT EXISTS ${TILE_LLVM_ROOT}/lib/libMLIRCAPIIR.a)
  message(FATAL_ERROR "MLIR 22 is not in ${TILE_LLVM_ROOT}: run ./dev setup, or set TILE_LLVM_ROOT")
endif()

# lld takes from archives only what is used, in any order. The packages' own CMake targets would instead bring
# in the shared libLLVM.
option(TILE_STATIC_LLVM "Link LLVM statically, as a release needs; the shared libraries relink faster" OFF)
if(TILE_STATIC_LLVM)
  file(GLOB llvm_archives ${TILE_LLVM_ROOT}/lib/libMLIR*.a ${TILE_LLVM_ROOT}/lib/libLLVM*.a)
else()
  file(GLOB llvm_archives ${TILE_LLVM_ROOT}/lib/libMLIRCAPI*.a)
  list(PREPEND llvm_archives -rpath=${TILE_LLVM_ROOT}/lib ${TILE_LLVM_ROOT}/lib/libMLIR.so
       ${TILE_LLVM_ROOT}/lib/libLLVM.so)
  list(APPEND llvm_archives ${TILE_LLVM_ROOT}/lib/libMLIRRegisterAllDialects.a
       ${TILE_LLVM_ROOT}/lib/libMLIRRegisterAllExtensions.a ${TILE_LLVM_ROOT}/lib/libMLIRRegisterAllPasses.a)
endif()
list(JOIN llvm_archives "\n" llvm_archive_lines)
file(CONFIGURE OUTPUT ${CMAKE_BINARY_DIR}/llvm_archives.txt CONTENT "${llvm_archive_lines}\n")

tile_layer(codegen tile_ir)
if(TARGET tile_passes)
  target_link_libraries(tile_codegen PUBLIC tile_passes)
endif()
target_include_directories(tile_codegen SYSTEM PUBLIC ${TILE_LLVM_ROOT}/include)
target_link_libraries(tile_codegen PUBLIC -Wl,@${CMAKE_BINARY_DIR}/llvm_archives.txt z zstd m pthread dl)
target_link_options(tile_codegen PUBLIC -B${TILE_LLVM_ROOT}/bin -fuse-ld=lld -Wl,--gc-sections)

# lld links AMD code objects. src/codegen/amd/lld.cpp explains the wrapped symbols.
target_sources(tile_codegen PRIVATE ${PROJECT_SOURCE_DIR}/src/codegen/amd/lld.cpp)
set_target_properties(tile_codegen PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden)
target_link_libraries(tile_codegen PUBLIC ${TILE_LLVM_ROOT}/lib/liblldELF.a ${TILE_LLVM_ROOT}/lib/liblldCommon.a)
target_link_options(tile_codegen PUBLIC LINKER:--wrap=_ZN4llvm2cl25ResetAllOptionOccurrencesEv
                    LINKER:--wrap=_ZN4llvm16FileOutputBuffer6createENS_9StringRefEmj)

# src/codegen/memory/wrappers.c explains these. A sanitizer must see each allocation itself.
if(TILE_STATIC_LLVM AND NOT TILE_SANITIZED)
  set(wrapped malloc calloc realloc aligned_alloc strdup free pthread_mutex_lock pthread_mutex_unlock
      pthread_rwlock_rdlock pthread_rwlock_wrlock pthread_rwlock_unlock pthread_once __cxa_guard_acquire
      __cxa_guard_release __cxa_thread_atexit)
  list(TRANSFORM wrapped PREPEND LINKER:--wrap=)
  target_link_options(tile_codegen PUBLIC -static-libstdc++ ${wrapped})
  target_compile_definitions(tile_codegen PRIVATE TILE_WRAPS_ALLOCATION)
endif()

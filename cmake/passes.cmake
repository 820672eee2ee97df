tile_layer(passes tile_ir)

# Tests the passes against the interpreter, with no back end. The linker drops the parts of trial.c that launch.
if(TILE_UNIT_TESTS OR NOT DEFINED TILE_UNIT_TESTS)
  find_library(CJSON_LIBRARY cjson REQUIRED)
  add_executable(check_passes tests/passes/check_passes.c src/tilecc/trial.c src/tilecc/compare.c src/tilecc/inputs.c
                              src/tilecc/interpret.c src/tilecc/emit_source.c
                              src/libtile/bindings.c src/runtime/placement.c src/runtime/tensor.c)
  set_target_properties(check_passes PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/unit)
  target_link_libraries(check_passes PRIVATE tile_frontend tile_passes ${CJSON_LIBRARY})
  target_link_options(check_passes PRIVATE LINKER:--gc-sections)
endif()

# Clients of tile.h: the examples in C, and the benchmark of launch overhead.

function(tile_program name folder)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE tile m dl)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/${folder}
                        BUILD_RPATH_USE_ORIGIN ON)
endfunction()

tile_program(softmax examples examples/c/softmax.c)
tile_program(launch_overhead bench bench/launch_overhead.c)
tile_program(gpt2 examples examples/c/gpt2/main.c examples/c/gpt2/checkpoint.c)
target_link_libraries(gpt2 PRIVATE ${CJSON_LIBRARY})

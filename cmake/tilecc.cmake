# The command links the front end and the interpreter itself, and reaches LLVM and the devices through libtile.
find_library(CJSON_LIBRARY cjson REQUIRED)
file(GLOB_RECURSE tilecc_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/tilecc/*.c)
add_executable(tilecc ${tilecc_sources} src/libtile/bindings.c src/libtile/generality.c src/libtile/tuning/apply.c src/libtile/tuning/file.c
               src/libtile/tuning/program.c src/runtime/placement.c src/runtime/tensor.c)
target_link_libraries(tilecc PRIVATE tile tile_frontend tile_passes ${CJSON_LIBRARY})
target_link_options(tilecc PRIVATE LINKER:--gc-sections)
set_target_properties(tilecc PROPERTIES BUILD_RPATH_USE_ORIGIN ON)
add_dependencies(tilecc tile_rt) # --emit shared links it

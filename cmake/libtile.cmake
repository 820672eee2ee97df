# libtile.so: the compiler and the runtime, with only tile_* exported. It is never unloaded, since its threads
# outlive any caller. Its build id keys the disk cache.
file(GLOB_RECURSE libtile_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/libtile/*.c)
add_library(tile SHARED ${libtile_sources} $<TARGET_OBJECTS:tile_runtime>)
target_link_libraries(tile PRIVATE tile_frontend tile_passes tile_codegen)
set_target_properties(tile PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR})
file(CONFIGURE OUTPUT ${CMAKE_BINARY_DIR}/libtile.map CONTENT "{ global: tile_*; local: *; };\n")
target_link_options(tile PRIVATE LINKER:--version-script=${CMAKE_BINARY_DIR}/libtile.map LINKER:-z,nodelete
                    LINKER:--build-id LINKER:-Bsymbolic)
if(NOT TILE_SANITIZED)
  target_link_options(tile PRIVATE LINKER:--no-undefined)
endif()

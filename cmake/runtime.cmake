# libtile_rt: all that ahead-of-time objects need. It holds its own copy of the support code, so that users
# link one archive.
file(GLOB runtime_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/runtime/*.c)
add_library(tile_runtime OBJECT ${runtime_sources})
add_library(tile_rt STATIC $<TARGET_OBJECTS:tile_runtime> $<TARGET_OBJECTS:tile_support>)
target_link_libraries(tile_rt PUBLIC m pthread dl)

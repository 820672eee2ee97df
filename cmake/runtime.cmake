file(GLOB runtime_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/runtime/*.c)
add_library(tile_runtime OBJECT ${runtime_sources})
target_link_libraries(tile_runtime PUBLIC tile_support pthread dl)

# libtile_rt.a is all that ahead-of-time objects need. It is one object in which only tile_* is global, so that
# none of our names can clash with a user's.
add_custom_command(
  OUTPUT tile_rt.o
  COMMAND ${CMAKE_LINKER} -r $<TARGET_OBJECTS:tile_runtime> $<TARGET_FILE:tile_support> -o tile_rt.o
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden tile_rt.o
  DEPENDS tile_runtime $<TARGET_OBJECTS:tile_runtime> tile_support
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(tile_rt STATIC ${CMAKE_BINARY_DIR}/tile_rt.o)
set_target_properties(tile_rt PROPERTIES LINKER_LANGUAGE C)
target_link_libraries(tile_rt INTERFACE m pthread dl)

# find_package(Tile) gives the targets Tile::tile, Tile::runtime and Tile::tilecc, and tile_add_kernels.
include(${CMAKE_CURRENT_LIST_DIR}/TileTargets.cmake)

# Compiles a .tile file ahead of time into `target`, which can then include NAME.h. The object is rebuilt when
# the file, anything that it imports, or the compiler changes.
#
#   tile_add_kernels(target FILE [NAME name] [TARGET sm_90a] [KERNEL entry] [DEFINES T=f32...]
#                    [SETTINGS strict=1...] [INCLUDE_DIRECTORIES folder...])
#
# NAME defaults to the file's stem, and starts the name of each function.
function(tile_add_kernels target file)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "NAME;TARGET;KERNEL" "DEFINES;SETTINGS;INCLUDE_DIRECTORIES")
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "tile_add_kernels does not take: ${arg_UNPARSED_ARGUMENTS}")
  endif()
  get_filename_component(file "${file}" ABSOLUTE)
  if(NOT arg_NAME)
    get_filename_component(arg_NAME "${file}" NAME_WE)
  endif()
  set(options)
  if(arg_TARGET)
    list(APPEND options -t ${arg_TARGET})
  endif()
  if(arg_KERNEL)
    list(APPEND options -k ${arg_KERNEL})
  endif()
  foreach(folder IN LISTS arg_INCLUDE_DIRECTORIES)
    get_filename_component(folder "${folder}" ABSOLUTE)
    list(APPEND options "-I${folder}")
  endforeach()
  list(TRANSFORM arg_DEFINES PREPEND -D)
  list(TRANSFORM arg_SETTINGS PREPEND --set=)

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${target}_kernels")
  set(stem "${folder}/${arg_NAME}")
  add_custom_command(
    OUTPUT "${stem}.o" "${stem}.h"
    COMMAND ${CMAKE_COMMAND} -E make_directory "${folder}"
    COMMAND Tile::tilecc "${file}" ${options} ${arg_DEFINES} ${arg_SETTINGS} -o "${stem}.o" --depfile "${stem}.d"
    DEPENDS "${file}" Tile::tilecc $<TARGET_FILE:Tile::tile>
    DEPFILE "${stem}.d"
    COMMENT "Compiling Tile kernels ${arg_NAME}"
    VERBATIM)
  target_sources(${target} PRIVATE "${stem}.o" "${stem}.h")
  target_include_directories(${target} PRIVATE "${folder}")
  set_property(TARGET ${target} APPEND PROPERTY LINK_LIBRARIES Tile::runtime)
endfunction()

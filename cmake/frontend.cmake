# The front end. Its scanner, parser and embedded prelude are generated into the build folder.
find_program(RE2C re2c REQUIRED)
find_program(LEMON lemon REQUIRED)

set(frontend_source ${PROJECT_SOURCE_DIR}/src/frontend)
set(frontend_generated ${PROJECT_BINARY_DIR}/generated/frontend)
file(MAKE_DIRECTORY ${frontend_generated})

add_custom_command(
  OUTPUT ${frontend_generated}/lexer.c
  COMMAND ${RE2C} --utf8 --no-generation-date -o ${frontend_generated}/lexer.c ${frontend_source}/syntax/lexer.re
  DEPENDS ${frontend_source}/syntax/lexer.re
  VERBATIM)
add_custom_command(
  OUTPUT ${frontend_generated}/grammar.c
  BYPRODUCTS ${frontend_generated}/grammar.h
  COMMAND ${LEMON} -q -d${frontend_generated} ${frontend_source}/syntax/grammar.y
  DEPENDS ${frontend_source}/syntax/grammar.y
  VERBATIM)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${frontend_source}/prelude.tile)
file(READ ${frontend_source}/prelude.tile prelude_bytes HEX)
string(REGEX REPLACE "(..)" "\\\\x\\1" prelude_bytes "${prelude_bytes}")
file(CONFIGURE OUTPUT ${frontend_generated}/prelude.h CONTENT "#define PRELUDE_TEXT \"@prelude_bytes@\"\n" @ONLY)

tile_layer(frontend tile_ir)
target_sources(tile_frontend PRIVATE ${frontend_generated}/lexer.c ${frontend_generated}/grammar.c)
target_include_directories(tile_frontend PRIVATE ${frontend_generated})
set_source_files_properties(${frontend_generated}/grammar.c PROPERTIES COMPILE_OPTIONS
                            "-Wno-unused-parameter;-Wno-unused-variable")

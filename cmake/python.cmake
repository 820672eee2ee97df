# The Python package, as build/python/tilecc: the extension, and links to the sources beside it.
option(TILE_PYTHON "Build the Python package" ON)
if(NOT TILE_PYTHON)
  return()
endif()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

set(package ${CMAKE_BINARY_DIR}/python/tilecc)
file(GLOB native_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/native/*.c)
add_library(tile_python MODULE ${native_sources})
target_compile_definitions(tile_python PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(tile_python PRIVATE tile Python::Module)
set_target_properties(tile_python PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY ${package} BUILD_RPATH_USE_ORIGIN ON)

file(MAKE_DIRECTORY ${package})
file(GLOB python_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/tilecc/*.py*)
foreach(source ${python_sources})
  get_filename_component(name ${source} NAME)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()

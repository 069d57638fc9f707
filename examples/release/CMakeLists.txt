cmake_minimum_required(VERSION 3.21)
project(histogram C)

find_program(CLFORGE_EXECUTABLE clforge REQUIRED)
execute_process(COMMAND "${CLFORGE_EXECUTABLE}" package --cmake-dir
                OUTPUT_VARIABLE clforge_cmake OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
include("${clforge_cmake}/Clforge.cmake")
find_package(OpenCL REQUIRED)

clforge_add_release(histogram EMBED)

add_executable(host host.c)
target_link_libraries(host PRIVATE histogram OpenCL::OpenCL)

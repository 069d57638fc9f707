# Builds and packages OpenCL kernels with clforge. Needs CMake 3.21.
#
#   clforge_add_release(<target>
#     [CONFIG <file>]            # default: clforge.toml in the current source directory
#     [NAME <name>]              # the header is <name>_kernels.h; default: <target>
#     [ARCHIVE <file>]           # default: <name>.zip in the current binary directory
#     [EMBED]                    # put the binaries into the header
#     [TEST]                     # run `clforge test`, which a config with tests needs before it packages
#     [DEPENDS <item>...]        # generated sources and headers, or the targets that make them
#     [BUILD_OPTIONS <arg>...]   # for `clforge build` and `clforge test`
#     [PACKAGE_OPTIONS <arg>...] # for `clforge package`
#   )
#
# Link to <target> to get the header. <target>_FOLDER is set to the unpacked release.

include_guard(GLOBAL)
cmake_policy(VERSION 3.21)
find_program(CLFORGE_EXECUTABLE clforge REQUIRED)

function(clforge_add_release target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "EMBED;TEST" "CONFIG;NAME;ARCHIVE" "DEPENDS;BUILD_OPTIONS;PACKAGE_OPTIONS")
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "clforge_add_release: unknown arguments: ${arg_UNPARSED_ARGUMENTS}")
  endif()
  if(NOT arg_CONFIG)
    set(arg_CONFIG clforge.toml)
  endif()
  if(NOT arg_NAME)
    string(MAKE_C_IDENTIFIER "${target}" arg_NAME)
  endif()
  if(NOT arg_ARCHIVE)
    set(arg_ARCHIVE "${arg_NAME}.zip")
  endif()
  if(arg_EMBED)
    list(APPEND arg_PACKAGE_OPTIONS --embed)
  endif()
  cmake_path(ABSOLUTE_PATH arg_CONFIG BASE_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
  cmake_path(ABSOLUTE_PATH arg_ARCHIVE BASE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

  set(work "${CMAKE_CURRENT_BINARY_DIR}/${target}.clforge")
  set(release "${work}/release")
  set(header "${release}/${arg_NAME}_kernels.h")
  set(test_command)
  if(arg_TEST)
    set(test_command COMMAND "${CLFORGE_EXECUTABLE}" test --config "${arg_CONFIG}" --out "${work}/build" ${arg_BUILD_OPTIONS})
  endif()

  add_custom_command(
    OUTPUT "${work}/build/manifest.json"
    COMMAND "${CLFORGE_EXECUTABLE}" build --config "${arg_CONFIG}" --out "${work}/build"
            --depfile "${work}/build.d" ${arg_BUILD_OPTIONS}
    ${test_command}
    DEPENDS "${arg_CONFIG}" ${arg_DEPENDS}
    DEPFILE "${work}/build.d"
    COMMENT "Building the kernels of ${target}"
    VERBATIM)
  add_custom_command(
    OUTPUT "${header}" "${arg_ARCHIVE}"
    COMMAND "${CLFORGE_EXECUTABLE}" package "${work}/build" --config "${arg_CONFIG}" --name "${arg_NAME}"
            --out "${arg_ARCHIVE}" ${arg_PACKAGE_OPTIONS}
    COMMAND "${CMAKE_COMMAND}" -E rm -rf "${release}"
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${release}"
    COMMAND "${CMAKE_COMMAND}" -E chdir "${release}" "${CMAKE_COMMAND}" -E tar xf "${arg_ARCHIVE}"
    # Every file in a release is dated 1980, which would never look new.
    COMMAND "${CMAKE_COMMAND}" -E touch "${header}"
    DEPENDS "${work}/build/manifest.json"
    COMMENT "Packaging ${arg_ARCHIVE}"
    VERBATIM)

  add_custom_target("${target}_package" ALL DEPENDS "${header}" "${arg_ARCHIVE}")
  add_library("${target}" INTERFACE)
  target_include_directories("${target}" INTERFACE "${release}")
  add_dependencies("${target}" "${target}_package")
  set("${target}_FOLDER" "${release}" PARENT_SCOPE)
endfunction()

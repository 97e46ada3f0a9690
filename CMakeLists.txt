cmake_minimum_required(VERSION 3.18...4.0)
project(gpuprobe LANGUAGES CXX)

option(GPUPROBE_LINK_NVML "Link libnvidia-ml at build time instead of opening it at first use" OFF)
option(GPUPROBE_WERROR "Treat compiler warnings as errors" OFF)
set(GPUPROBE_SANITIZE "" CACHE STRING "The value for -fsanitize, such as address,undefined")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include_directories(csrc)
if(MSVC)
  add_compile_options(/W4 /utf-8)
else()
  add_compile_options(-Wall -Wextra -Wpedantic -Wconversion -Wshadow
                      $<$<BOOL:${GPUPROBE_WERROR}>:-Werror>)
endif()

if(GPUPROBE_SANITIZE)
  add_compile_options(-fsanitize=${GPUPROBE_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${GPUPROBE_SANITIZE})
endif()

# Loading libstdc++ would be a sixth of the import. The sanitizers need the shared one.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT GPUPROBE_SANITIZE)
  include(CheckLinkerFlag)
  set(own_runtime -static-libstdc++ -Wl,--exclude-libs,ALL -Wl,--gc-sections)
  check_linker_flag(CXX "${own_runtime}" GPUPROBE_HAS_STATIC_RUNTIME)
  if(GPUPROBE_HAS_STATIC_RUNTIME)
    add_link_options(${own_runtime})
    # So that no exception of ours reaches another module's pybind11, and with it another runtime.
    add_compile_definitions(PYBIND11_STDLIB="_gpuprobe")
  endif()
endif()

if(PYBIND11_USE_CROSSCOMPILING) # The target's interpreter cannot be run.
  find_package(Python 3.10 REQUIRED COMPONENTS Development.Module)
else()
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
endif()
find_package(pybind11 3.0 CONFIG REQUIRED)
find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/nvml/*.cpp csrc/workers/*.cpp csrc/reading/*.cpp
     csrc/sampling/*.cpp csrc/usage/*.cpp csrc/timeline/*.cpp csrc/python/*.cpp)
file(GLOB os_sources CONFIGURE_DEPENDS csrc/os/*.cpp)
if(WIN32)
  list(FILTER os_sources EXCLUDE REGEX "/posix\\.cpp$")
else()
  list(FILTER os_sources EXCLUDE REGEX "/windows\\.cpp$")
endif()
# The system's headers come last in the unit, where their macros cannot reach the rest.
pybind11_add_module(_core ${sources} ${os_sources})
# Compiling pybind11's headers once, and not for each file, saves most of the build's time.
set_target_properties(_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(_core PRIVATE Threads::Threads ${CMAKE_DL_LIBS} $<$<PLATFORM_ID:Windows>:ws2_32>)
# Otherwise windows.h defines min and max as macros, and brings in the old winsock.h.
target_compile_definitions(_core PRIVATE "$<$<PLATFORM_ID:Windows>:NOMINMAX;WIN32_LEAN_AND_MEAN>")
target_compile_options(_core PRIVATE $<$<PLATFORM_ID:Linux>:-fno-plt>)
if(MINGW) # Unoptimised, the unit has more sections than a plain object file can hold.
  target_compile_options(_core PRIVATE -Wa,-mbig-obj)
endif()
install(TARGETS _core LIBRARY DESTINATION gpuprobe)

if(GPUPROBE_LINK_NVML)
  find_library(GPUPROBE_NVML NAMES libnvidia-ml.so.1 nvidia-ml REQUIRED)
  # Symbols are still resolved one by one, so that an older driver fails only the calls it lacks.
  target_link_libraries(_core PRIVATE -Wl,--push-state,--no-as-needed ${GPUPROBE_NVML}
                                      -Wl,--pop-state)
endif()

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_subdirectory(csrc/sim)
endif()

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

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 3.0 CONFIG REQUIRED)
find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/nvml/*.cpp csrc/engine/*.cpp csrc/python/*.cpp)
pybind11_add_module(_core ${sources} csrc/os/processes.cpp csrc/os/$<IF:$<PLATFORM_ID:Windows>,windows,posix>.cpp)
# Compiling pybind11's headers once, and not for each file, saves most of the build's time.
set_target_properties(_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(_core PRIVATE Threads::Threads ${CMAKE_DL_LIBS} $<$<PLATFORM_ID:Windows>:ws2_32>)
target_compile_options(_core PRIVATE $<$<PLATFORM_ID:Linux>:-fno-plt>)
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

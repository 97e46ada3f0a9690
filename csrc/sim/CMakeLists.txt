# The simulated driver: one libnvidia-ml.so.1 for each set of symbols that real drivers have had.

add_library(sim_state OBJECT state.cpp)

function(add_simulated_library target file folder)
  add_library(${target} SHARED ${ARGN} $<TARGET_OBJECTS:sim_state>)
  # The real library may be loaded too, and must not capture the simulator's calls to itself.
  target_link_options(${target} PRIVATE -Wl,-Bsymbolic)
  # A suffix and not a VERSION, which would make symbolic links that a wheel cannot hold.
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${file} SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${folder})
  install(TARGETS ${target} LIBRARY DESTINATION gpuprobe/_simulated/${folder})
endfunction()

# Each folder is named for the first driver version that it stands for.
foreach(version 450.00 460.00 510.00 535.43 535.98 570.00)
  string(REPLACE "." "" number ${version})
  add_simulated_library(sim_nvml_${number} nvidia-ml nvml-${version}
    nvml_system.cpp nvml_devices.cpp nvml_readings.cpp nvml_processes.cpp driver.cpp)
  target_compile_definitions(sim_nvml_${number} PRIVATE SIM_DRIVER=${number})
  # One translation unit, so that a call with no latency costs next to nothing.
  set_target_properties(sim_nvml_${number} PROPERTIES UNITY_BUILD ON)
endforeach()

add_library(sim_unsupported OBJECT nvml_unsupported.cpp)
target_sources(sim_nvml_57000 PRIVATE $<TARGET_OBJECTS:sim_unsupported>)

add_simulated_library(sim_cuda cuda cuda cuda.cpp)

# The simulated driver. For an older one, gpuprobe/sim/_libraries.py hides symbols in a copy.

add_library(sim_state OBJECT state.cpp)

function(add_simulated_library target file folder)
  add_library(${target} SHARED ${ARGN} $<TARGET_OBJECTS:sim_state>)
  # The real library may be loaded too, and must not capture the simulator's calls to itself.
  target_link_options(${target} PRIVATE -Wl,-Bsymbolic)
  target_link_libraries(${target} PRIVATE Threads::Threads)
  # A suffix and not a VERSION, which would make symbolic links that a wheel cannot hold.
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${file} SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${folder})
  install(TARGETS ${target} LIBRARY DESTINATION gpuprobe/_simulated/${folder})
endfunction()

add_library(sim_unsupported OBJECT nvml_unsupported.cpp)
add_simulated_library(sim_nvml nvidia-ml nvml $<TARGET_OBJECTS:sim_unsupported>
  nvml_system.cpp nvml_devices.cpp nvml_memory.cpp nvml_sensors.cpp nvml_gpm.cpp nvml_processes.cpp
  nvml_events.cpp nvml_topology.cpp nvml_confidential.cpp driver.cpp)
# One translation unit, so that a call with no latency costs next to nothing.
set_target_properties(sim_nvml PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_simulated_library(sim_cuda cuda cuda cuda.cpp)

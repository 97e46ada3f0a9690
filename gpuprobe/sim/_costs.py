"""How long real drivers take to answer, in seconds."""

# From an H100 80GB HBM3 on driver 580.178.04, as tests/cases/h100-580.json has them.
MEASURED_LATENCIES = {
    "nvmlDeviceGetUtilizationRates": 0.68e-6,
    "nvmlDeviceGetMemoryInfo": 6.4e-6,
    "nvmlDeviceGetPowerUsage": 0.57e-6,
    "nvmlDeviceGetTemperatureV": 0.81e-6,
    "nvmlDeviceGetTotalEnergyConsumption": 3.3e-3,
    "nvmlDeviceGetClockInfo": 0.6e-6,
    "nvmlDeviceGetMaxClockInfo": 1.4e-3,
    "nvmlDeviceGetCurrentClocksEventReasons": 0.99e-6,
    "nvmlDeviceGetCurrPcieLinkWidth": 32e-6,
    "nvmlDeviceGetCurrPcieLinkGeneration": 0.73e-6,
    "nvmlDeviceGetEnforcedPowerLimit": 0.56e-6,
    "nvmlDeviceGetPerformanceState": 0.68e-6,
    "nvmlDeviceGetEncoderUtilization": 0.94e-6,
    "nvmlDeviceGetDecoderUtilization": 0.43e-6,
    "nvmlDeviceGetCount": 0.31e-6,
    "nvmlDeviceGetHandleByIndex": 0.51e-6,
    "nvmlDeviceGetUUID": 0.39e-6,
    "nvmlDeviceGetName": 0.36e-6,
    "nvmlDeviceGetPciInfo": 1.9e-6,
    "nvmlDeviceGetCudaComputeCapability": 0.33e-6,
    "nvmlDeviceGetMigMode": 430e-6,
    "nvmlDeviceGetComputeRunningProcesses": 9.5e-6,
    "nvmlDeviceGetGraphicsRunningProcesses": 7.2e-6,
    "nvmlDeviceGetMPSComputeRunningProcesses": 6.7e-6,
    "nvmlGpmSampleGet": 230e-6,
    "nvmlGpmMetricsGet": 1.9e-3,
    "nvmlInit": 3.2e-3,
    "nvmlShutdown": 10e-3,
}

# Two functions that pynvml calls were not timed, and are taken to be like their twins. A call for
# fields takes a few microseconds, and these fields more, by their ids. Each was timed alone, and
# the two thermal times together. All in one call took 1.1 ms, so their sum errs on the high side.
H100_LATENCIES = {
    **MEASURED_LATENCIES,
    "nvmlDeviceGetTemperature": MEASURED_LATENCIES["nvmlDeviceGetTemperatureV"],
    "nvmlInitWithFlags": MEASURED_LATENCIES["nvmlInit"],
    "nvmlDeviceGetFieldValues": 3e-6,
}
H100_FIELD_LATENCIES = {94: 0.2e-3, 269: 0.3e-3, 270: 0.3e-3, 271: 0.6e-3}

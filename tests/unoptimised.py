"""Variables under which pip builds the core in half the time, for tests of how it is installed.

Every other test runs the optimised core, and so does the wheel in test_packaging.py.
"""

UNOPTIMISED = {
    "SKBUILD_CMAKE_BUILD_TYPE": "Debug",
    "SKBUILD_CMAKE_DEFINE": "CMAKE_CXX_FLAGS_DEBUG=-O0",  # In place of -g.
}

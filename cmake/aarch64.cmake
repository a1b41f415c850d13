# Cross-compiles with the newest GCC that conda-forge has for it, which `make test-aarch64` installs,
# and runs the result under qemu-user.
set(tools ${CMAKE_CURRENT_LIST_DIR}/../build/peers/aarch64)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_LIBRARY_ARCHITECTURE aarch64-linux-gnu) # where Debian's cmocka lies
set(CMAKE_C_COMPILER ${tools}/bin/aarch64-conda-linux-gnu-gcc)
# On qemu's default CPU, which has every extension, the tests take several times as long.
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -cpu neoverse-n1
                                  -L ${tools}/aarch64-conda-linux-gnu/sysroot)
set(CMAKE_DISABLE_FIND_PACKAGE_PkgConfig ON)

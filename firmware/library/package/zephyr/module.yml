name: fixguard
build:
  cmake: zephyr
  kconfig: zephyr/Kconfig

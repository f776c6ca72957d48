package:
  name: gatherfuse
  version: 0.2.0

source:
  path: ../..

build:
  number: 0
  skip: true  # [win]
  script:
    - meson setup conda-build --prefix="$PREFIX"
    - meson install -C conda-build

requirements:
  build:
    - {{ compiler('cxx') }}
    - meson >=1.0
    - ninja
    - pkg-config
  host:
    - xtensor >=0.24
    - xsimd >=8.1
    - libboost-headers
  run:
    - xtensor >=0.24
    - xsimd >=8.1
    - libboost-headers

test:
  commands:
    - test -f "$PREFIX/include/gatherfuse/gatherfuse.hpp"
    - test -f "$PREFIX/share/cmake/gatherfuse/gatherfuse-config.cmake"

about:
  license: BSD-3-Clause
  license_file: LICENSE
  summary: Fused, rank-checked gather and scatter for C++20

include_flags = []
foreach folder : header_folders
  include_flags += '-I' + folder
endforeach

import('pkgconfig').generate(
  name: 'gatherfuse',
  description: 'Fused, rank-checked gather and scatter (needs C++20, xtensor, xsimd and Boost.Hana)',
  extra_cflags: openmp_flags + include_flags,
  libraries: openmp_flags,
  install_dir: get_option('datadir') / 'pkgconfig')

cmake_dir = get_option('datadir') / 'cmake' / 'gatherfuse'
install_data('gatherfuse-target.cmake', install_dir: cmake_dir)
foreach name : ['gatherfuse-config.cmake', 'gatherfuse-config-version.cmake']
  configure_file(input: name + '.in', output: name, install_dir: cmake_dir,
    configuration: {
      'version': meson.project_version(),
      'includedir': get_option('prefix') / get_option('includedir'),
      'cmakedir': get_option('prefix') / cmake_dir})
endforeach

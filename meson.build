project('gatherfuse', 'cpp',
  version: '0.2.0',
  license: 'BSD-3-Clause',
  meson_version: '>= 1.0.0',
  default_options: ['cpp_std=c++20', 'buildtype=release'])

cpp = meson.get_compiler('cpp')

# All three are header-only. Their pkg-config files are used where they exist, but are not always installed.
headers = []
foreach name, header : {'xtl': 'xtl/xtl_config.hpp', 'xtensor': '', 'xsimd': 'xsimd/xsimd.hpp', 'boost': 'boost/hana/basic_tuple.hpp'}
  candidates = header == '' ? ['xtensor/containers/xtensor.hpp', 'xtensor/xtensor.hpp'] : [header]
  on_path = false
  foreach candidate : candidates
    on_path = on_path or cpp.has_header(candidate)
  endforeach
  if not on_path
    headers += dependency(name, include_type: 'system')
  endif
endforeach

openmp_flags = []
if not get_option('openmp').disabled() and cpp.links('#include <omp.h>\nint main() { return omp_get_max_threads(); }', args: '-fopenmp', name: 'OpenMP')
  openmp_flags = ['-fopenmp']
elif get_option('openmp').enabled()
  error('OpenMP was asked for, but -fopenmp does not work with this compiler')
endif

gatherfuse_dep = declare_dependency(
  include_directories: include_directories('include'),
  compile_args: openmp_flags,
  link_args: openmp_flags,
  dependencies: headers)
meson.override_dependency('gatherfuse', gatherfuse_dep)

install_subdir('include/gatherfuse', install_dir: get_option('includedir'))
subdir('packaging')

if get_option('tests') or get_option('examples') or get_option('bench')
  native = get_option('native') ? cpp.get_supported_arguments('-march=native') : []
  developing = declare_dependency(
    compile_args: ['-Wall', '-Wextra', '-Wconversion', '-Wshadow'] + native,
    dependencies: gatherfuse_dep)
  eigen = dependency('eigen3', include_type: 'system', required: false, disabler: true)
  eigen_headers = eigen.get_variable('prefix') / 'include/eigen3'
  if cpp.get_id() == 'gcc' and cpp.version().startswith('12.') and cpp.get_define('__AVX512F__', args: native) != ''
    # GCC 12's false alarms about its own intrinsics, which Eigen uses.
    eigen = declare_dependency(dependencies: eigen, compile_args: ['-Wno-uninitialized', '-Wno-maybe-uninitialized'])
  endif
  mpi = dependency('mpi', language: 'cpp', include_type: 'system', required: get_option('mpi'), disabler: true)
endif
if get_option('examples') or get_option('tests')
  subdir('examples')
endif
if get_option('tests')
  subdir('tests')
endif
if get_option('bench')
  subdir('bench')
endif
